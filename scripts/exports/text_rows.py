"""The tiny text models' datasets. The rows differ much in length, so that padding which counts shows in a loss."""

from typing import Any

Row = dict[str, Any]

SENTENCES = [
    "Rain.",
    "The old bridge crosses a quiet river, and the walkers are resting under its stones while the cold rain is falling"
    " over the green hills of the northern towns.",
    "Boats are drifting slowly.",
    "A warm light shines over the harbour, and the sailors are singing.",
    "Cold stones.",
    "The baker walked to the market in the darkest morning of the winter.",
]
PARAPHRASES = [
    "The water is falling from the clouds over the town.",
    "Walkers rest.",
    "A boat drifts on the quiet river under the old bridge, slowly and without a sailor.",
    "Singing sailors.",
    "The stone is colder.",
    "A baker walks.",
]
UNRELATED = [
    "A warm morning.",
    "The markets of the northern harbour are darker in the winter.",
    "Hills.",
    "The rain rests on a green stone.",
    "Lights are shining over the boats, the bridges, the towns and the hills, and the bakers are walking to the river.",
    "Clouds drift.",
]
CLASSES = ["weather", "land", "water"]
LABELS = ["weather", "land", "water", "water", "land", "land"]
LABEL_SETS = [["weather"], ["weather", "land", "water"], ["water"], ["weather", "water"], [], ["land"]]
SCORES = [0.9, 0.35, 0.8, 0.5, 1.0, 0.1]

TAGS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
_TAGGED = [
    "Mira/B-PER",
    "Tom/B-PER Stonebridge/I-PER walked from Greenhill/B-LOC Harbour/I-LOC to the northern markets , and Mira/B-PER is"
    " resting in Coldwater/B-LOC .",
    "Boats are drifting to Rivertown/B-LOC .",
    "The sailors are singing",
    "Mira/B-PER Baker/I-PER crosses the Old/B-LOC Winter/I-LOC Bridge/I-LOC slowly .",
    "Rain in Greenhill/B-LOC",
]

PROMPTS = ["The", "Boats are", "A warm light shines over the harbour, and the sailors", "The baker walked to the"]


def table(**columns: list[Any]) -> list[Row]:
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]


def tagged() -> list[Row]:
    sentences = [[word.partition("/") for word in sentence.split()] for sentence in _TAGGED]
    words = [[word for word, _, _ in sentence] for sentence in sentences]
    tags = [[tag or "O" for _, _, tag in sentence] for sentence in sentences]
    return table(tokens=words, ner_tags=tags)


def chats() -> list[Row]:
    """One turn each, one behind a system message, and two turns."""
    turns = [
        [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
        for question, answer in zip(SENTENCES, PARAPHRASES, strict=True)
    ]
    system = {"role": "system", "content": "Rest in the morning."}
    return table(messages=[turns[0], turns[1], [system, *turns[2]], [*turns[3], *turns[4]], turns[5]])
