"""The arguments and options that several of the user's commands share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

_SERVICE = "Service"
_SETTINGS = "Settings"


def switch(name: str, description: str, panel: str | None = None) -> Any:
    return typer.Option(name, help=description, metavar="", rich_help_panel=panel)  # `<bool>` would suggest a value


def setting(name: str, description: str, metavar: str = "") -> Any:
    return typer.Option(name, help=description, metavar=metavar, rich_help_panel=_SETTINGS, show_default=False)


def _url(description: str) -> Any:
    return typer.Option("--url", envvar="ONNXFIT_URL", metavar="URL", help=description, rich_help_panel=_SERVICE)


Model = Annotated[
    str, typer.Argument(metavar="MODEL", help="An .onnx file, its folder, hf://OWNER/NAME, or a model's or a job's id.")
]
Data = Annotated[
    str, typer.Argument(metavar="DATA", help="A folder or an archive of images, a table, texts, arrays, or an id.")
]
JobId = Annotated[str, typer.Argument(metavar="JOB", help="The job's id.")]

ModelData = Annotated[Path | None, typer.Option(metavar="FILE", help="The model's weights, if they are elsewhere.")]
Tokenizer = Annotated[Path | None, typer.Option(metavar="FILE", help="Its tokenizer.json, if that is elsewhere.")]
Validation = Annotated[str | None, typer.Option(metavar="DATA", help="Data to measure on, in place of a split.")]
_Unlisted = Annotated[str | None, typer.Option(hidden=True)]
Force = Annotated[bool, switch("--force", "Replace earlier results. Inputs are never replaced.")]
AsJson = Annotated[bool, switch("--json", "Print only JSON on standard output.")]
SaveTo = Annotated[Path | None, typer.Option("--output", "-o", metavar="DIR", help="Save the results there.")]
Output = Annotated[
    Path | None, typer.Option("--output", "-o", metavar="DIR", help="Where the results go; by default a new folder.")
]

UrlOrTemporary = Annotated[str | None, _url("A running service. Without one, a temporary service is started.")]
Url = Annotated[str | None, _url("The service; by default http://127.0.0.1:8000.")]
ApiKey = Annotated[
    str | None, typer.Option(envvar="ONNXFIT_API_KEY", metavar="KEY", help="Its API key.", rich_help_panel=_SERVICE)
]
Name = Annotated[str | None, typer.Option(metavar="TEXT", help="A name to find it by.", rich_help_panel=_SERVICE)]
Detach = Annotated[bool, switch("--detach", "Print its id; do not wait.", _SERVICE)]

BatchSize = Annotated[int | None, setting("--batch-size", "Rows a step; 32.", "N")]
MicroBatchSize = Annotated[int | None, setting("--micro-batch-size", "Rows in one pass, to save memory.", "N")]
Target = Annotated[list[str] | None, setting("--target", "The column or array to predict. Repeatable.", "NAME")]
Text = Annotated[list[str] | None, setting("--text", "The column that holds the text. Repeatable.", "NAME")]
MaxLength = Annotated[int | None, setting("--max-length", "Tokens in a text; the model's limit.", "N")]
Loss = Annotated[str | None, setting("--loss", "Such as mse, next_token or contrastive; chosen.", "NAME")]
Device = Annotated[str | None, setting("--device", "cpu or cuda.", "NAME")]
ConfigFile = Annotated[Path | None, setting("--config", "A JSON file of settings. Flags override it.", "FILE")]
Assignments = Annotated[list[str] | None, setting("--set", "Any setting, as optimizer.name=sgd.", "KEY=VALUE")]


@dataclass(frozen=True)
class JobFlags:
    """What every command that starts a job takes. See `with_groups`."""

    model: Model
    data: Data
    output: Output = None
    validation: Validation = None
    model_data: ModelData = None
    tokenizer: Tokenizer = None
    force: Force = False
    as_json: AsJson = False
    batch_size: BatchSize = None
    target: Target = None
    text: Text = None
    max_length: MaxLength = None
    device: Device = None
    config: ConfigFile = None
    assignments: Assignments = None
    url: UrlOrTemporary = None
    api_key: ApiKey = None
    name: Name = None
    detach: Detach = False


@dataclass(frozen=True)
class TrainingFlags:
    """What `train` and `sweep` take beside those."""

    epochs: Annotated[int | None, setting("--epochs", "Passes over the data; 3.", "N")] = None
    lr: Annotated[float | None, setting("--lr", "The highest learning rate; chosen for the model.", "RATE")] = None
    head_lr: Annotated[float | None, setting("--head-lr", "That of the head; chosen too, or --lr.", "RATE")] = None
    replace_head: Annotated[bool, setting("--replace-head", "Start a new last layer, for new classes.")] = False
    freeze: Annotated[list[str] | None, setting("--freeze", "Parameters not to train. Repeatable.", "GLOB")] = None
    loss: Loss = None
    lora: Annotated[bool, setting("--lora", "Keep the weights frozen, and train low-rank updates.")] = False
    lora_rank: Annotated[int | None, setting("--lora-rank", "Their rank; 8. Implies --lora.", "N")] = None
    lora_alpha: Annotated[float | None, setting("--lora-alpha", "They are scaled by it / rank; 16.", "X")] = None
    lora_target: Annotated[
        list[str] | None, setting("--lora-target", "The layers that get them. Repeatable.", "GLOB")
    ] = None
    micro_batch_size: MicroBatchSize = None

    @property
    def settings(self) -> dict[str, object]:
        return {
            "epochs": self.epochs,
            "optimizer.lr": self.lr,
            "optimizer.head_lr": self.head_lr,
            "replace_head": self.replace_head or None,
            "freeze": self.freeze or None,
            "loss": self.loss,
            "lora": {} if self.lora else None,
            "lora.rank": self.lora_rank,
            "lora.alpha": self.lora_alpha,
            "lora.targets": self.lora_target or None,
            "micro_batch_size": self.micro_batch_size,
        }


@dataclass(frozen=True)
class EvaluateFlags(JobFlags):
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="DIR", help="Save report.json there.")] = None
    validation: _Unlisted = None


@dataclass(frozen=True)
class PredictFlags(JobFlags):
    validation: _Unlisted = None
