"""LoRA: a layer's weight W stays frozen, and the layer computes with W + alpha / rank · B·A."""
