"""Decoder language models, from the files that `transformers` writes."""

from taut.frontends.hub.checkpoint import Checkpoint
from taut.frontends.hub.download import locate
from taut.frontends.hub.families import Decoder, describe
