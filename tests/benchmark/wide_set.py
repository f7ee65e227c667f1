"""Architectures beyond the zoo, with seeded random weights, that kernels are tuned and judged on.

`ASIDE` is timed only to report a figure. Never profile it to choose what to make faster.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import timm
import torch
import torchvision
import transformers
from torch import nn


@dataclass
class Architecture:
    build: Callable[[], nn.Module]
    shape: tuple[int, ...] = (3, 224, 224)
    exporter: Literal["torchscript", "dynamo"] = "torchscript"


class Part(nn.Module):
    """The part of a model's work that gives one tensor."""

    def __init__(self, model: nn.Module, call: Callable[..., torch.Tensor]) -> None:
        super().__init__()
        self.model, self.call = model, call

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.call(self.model, x)


def from_timm(name: str) -> Callable[[], nn.Module]:
    return partial(timm.create_model, name)


def from_torchvision(name: str, **settings: object) -> Callable[[], nn.Module]:
    return partial(torchvision.models.get_model, name, **settings)


def from_transformers(name: str, **settings: object) -> Callable[[], nn.Module]:
    kind = getattr(transformers, name)
    return lambda: Part(kind(kind.config_class(**settings)), lambda model, x: model(x)[0])


def segmenter(name: str) -> nn.Module:
    model = torchvision.models.get_model(name, weights_backbone=None)
    return Part(model, lambda model, x: model(x)["out"])


def boxes_and_scores(model: nn.Module, x: torch.Tensor) -> torch.Tensor:
    return torch.cat(list(model.head(list(model.backbone(x).values())).values()), -1)


def ssdlite() -> nn.Module:
    model = torchvision.models.get_model("ssdlite320_mobilenet_v3_large", weights_backbone=None)
    return Part(model, boxes_and_scores)


def fcos() -> nn.Module:
    detection = torchvision.models.detection
    backbone = detection.backbone_utils.resnet_fpn_backbone(
        backbone_name="resnet18", weights=None, norm_layer=nn.BatchNorm2d, returned_layers=[2, 3, 4]
    )
    anchors = detection.anchor_utils.AnchorGenerator(((8,),) * 4, ((1.0,),) * 4)
    return Part(detection.FCOS(backbone, 20, anchor_generator=anchors), boxes_and_scores)


def whisper_encoder() -> nn.Module:
    config = transformers.WhisperConfig(max_source_positions=250)
    return Part(transformers.WhisperModel(config).encoder, lambda model, x: model(x)[0])


class UNet(nn.Module):
    """An encoder and a decoder with GroupNorm, SiLU, bilinear upsampling and skips."""

    def __init__(self, widths: tuple[int, ...] = (16, 32, 64, 128)) -> None:
        super().__init__()
        self.down = nn.ModuleList(map(self.block, (3, *widths), widths))
        joined = [wide + narrow for wide, narrow in zip(widths[1:], widths, strict=False)]
        self.up = nn.ModuleList(map(self.block, joined, widths))
        self.head = nn.Conv2d(widths[0], 4, 1)

    @staticmethod
    def block(inputs: int, outputs: int) -> nn.Module:
        layers = [
            (nn.Conv2d(size, outputs, 3, padding=1), nn.GroupNorm(8, outputs), nn.SiLU())
            for size in (inputs, outputs)
        ]
        return nn.Sequential(*layers[0], *layers[1])

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skips = [self.down[0](x)]
        for block in self.down[1:]:
            skips.append(block(nn.functional.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for block in reversed(self.up):
            x = nn.functional.interpolate(x, scale_factor=2.0, mode="bilinear")
            x = block(torch.cat([skips.pop(), x], 1))
        return self.head(x)


SMALL_TRANSFORMER = {"hidden_size": 192, "num_attention_heads": 3, "intermediate_size": 768}
SMALL_SPEECH = {"conv_dim": (256,) * 7, "num_hidden_layers": 4, "hidden_size": 384}
NO_HEADS = {"aux_logits": False, "init_weights": False}

TUNING = {
    "densenet121": Architecture(from_torchvision("densenet121")),
    "googlenet": Architecture(from_torchvision("googlenet", **NO_HEADS), exporter="dynamo"),
    "squeezenet": Architecture(from_torchvision("squeezenet1_1"), exporter="dynamo"),
    "resnext50": Architecture(from_torchvision("resnext50_32x4d")),
    "regnety": Architecture(from_timm("regnety_008")),
    "shufflenet": Architecture(from_torchvision("shufflenet_v2_x1_0")),
    "mobilenetv3": Architecture(from_torchvision("mobilenet_v3_large"), exporter="dynamo"),
    "convnext": Architecture(from_timm("convnext_atto"), exporter="dynamo"),
    "swin": Architecture(from_timm("swin_tiny_patch4_window7_224")),
    "mobilevit": Architecture(from_timm("mobilevit_xs"), (3, 256, 256)),
    "unet": Architecture(UNet, exporter="dynamo"),
    "lraspp": Architecture(partial(segmenter, "lraspp_mobilenet_v3_large"), (3, 320, 320)),
    "ssdlite": Architecture(ssdlite, (3, 320, 320)),
    "yolos": Architecture(from_transformers("YolosForObjectDetection", **SMALL_TRANSFORMER)),
    "whisper": Architecture(whisper_encoder, (80, 500), exporter="dynamo"),
    "wav2vec2": Architecture(from_transformers("Wav2Vec2Model", **SMALL_SPEECH), (32000,)),
}
ASIDE = {
    "inception_v3": Architecture(from_torchvision("inception_v3", **NO_HEADS), (3, 299, 299)),
    "dpn68": Architecture(from_timm("dpn68")),
    "mixnet": Architecture(from_timm("mixnet_s")),
    "poolformer": Architecture(from_timm("poolformer_s12"), exporter="dynamo"),
    "maxvit": Architecture(from_timm("maxvit_rmlp_pico_rw_256"), (3, 256, 256)),
    "segformer": Architecture(
        from_transformers("SegformerForSemanticSegmentation"), (3, 256, 256), exporter="dynamo"
    ),
    "fcos": Architecture(fcos, (3, 256, 256)),
    "spectrogram_transformer": Architecture(
        from_transformers("ASTModel", max_length=256, **SMALL_TRANSFORMER), (256, 128)
    ),
}
