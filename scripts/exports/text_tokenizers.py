"""Tokenizers of the usual families, with vocabularies so small that many words fall into several pieces."""

# This runs on the older `tokenizers` that Optimum needs, and mypy sees the current one.
# mypy: disable-error-code="arg-type, attr-defined, call-arg"

import string
from typing import Any

from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from transformers import BertTokenizerFast, GPT2TokenizerFast, PreTrainedTokenizerFast, RobertaTokenizerFast

from scripts.exports.text_rows import PARAPHRASES, SENTENCES, UNRELATED

MAX_LENGTH = 128

_WORDS = """
a and are bake boat bridge cloud cold cross dark drift fall from green harbour hill in is light market morning
north of old on over quiet rain rest river sail shine sing slow stone the to town under walk warm water winter
""".split()
_ENDINGS = "bridge ed er ern es est hill ing ly or town water".split()

_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}{{ '<|im_start|>' + message['role'] + '\\n' }}"
    "{% if message['role'] == 'assistant' %}ANSWER{% else %}{{ message['content'] + '<|im_end|>' }}{% endif %}"
    "{{ '\\n' }}{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
_ANSWER = "{{ message['content'] + '<|im_end|>' }}"
CHAT_TEMPLATE = _TEMPLATE.replace("ANSWER", _ANSWER)
MARKED_CHAT_TEMPLATE = _TEMPLATE.replace("ANSWER", "{% generation %}" + _ANSWER + "{% endgeneration %}")
"""The same text, with the marks by which transformers finds the assistant's tokens. Few real templates have them."""


def word_pieces(family: Any = BertTokenizerFast) -> Any:
    letters = string.ascii_lowercase
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *".,!?", *letters, *_WORDS]
    pieces += [f"##{ending}" for ending in (*letters, *_ENDINGS)]
    vocabulary = {piece: index for index, piece in enumerate(dict.fromkeys(pieces))}
    tokenizer = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    tokenizer.decoder = decoders.WordPiece()
    return family(tokenizer_object=tokenizer, model_max_length=MAX_LENGTH)


def roberta() -> Any:
    tokenizer = _byte_pairs("<s>", "<pad>", "</s>", "<unk>", "<mask>")
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0), add_prefix_space=False)
    return RobertaTokenizerFast(tokenizer_object=tokenizer, model_max_length=MAX_LENGTH)


def gpt2() -> Any:
    """It adds no special token, and has none for padding."""
    return GPT2TokenizerFast(tokenizer_object=_byte_pairs("<|endoftext|>"), model_max_length=MAX_LENGTH)


def llama() -> Any:
    """It starts each text with `<s>`. As in most chat models, the end of a turn is also the end of a text."""
    tokenizer = _byte_pairs("<s>", "<|im_start|>", "<|im_end|>")
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", "<s> $A <s> $B", [("<s>", 0)])
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        bos_token="<s>",
        eos_token="<|im_end|>",
        chat_template=CHAT_TEMPLATE,
        model_max_length=MAX_LENGTH,
        model_input_names=["input_ids", "attention_mask"],
    )


def _byte_pairs(*special_tokens: str) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=360, special_tokens=list(special_tokens), initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator([*SENTENCES, *PARAPHRASES, *UNRELATED], trainer)
    return tokenizer
