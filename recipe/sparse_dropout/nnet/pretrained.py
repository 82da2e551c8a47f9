"""A frozen speech encoder, such as wav2vec 2.0, as a source of features."""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from ..core.errors import Error
from .devices import products_in
from .hub import EncoderFiles

# Attention's cost grows with the square of the length, so long audio goes in windows that overlap by these margins.
WINDOW_FRAMES, MARGIN_FRAMES = 800, 100


class FrozenEncoder:
    def __init__(self, files: EncoderFiles, layers: tuple[int, ...], device: torch.device) -> None:
        import transformers

        transformers.logging.set_verbosity_error()  # it would list every layer that we leave out
        transformers.logging.disable_progress_bar()
        try:
            with torch.random.fork_rng([]):
                model, found = transformers.AutoModel.from_pretrained(
                    files.folder, num_hidden_layers=max(layers), dtype=torch.float32, trust_remote_code=False,
                    output_loading_info=True,
                )  # fmt: skip
        except Exception as error:  # each weight format has its own
            raise Error(f"{files.folder} is damaged ({str(error)[:200]}); fetch or copy it again") from None
        if missing := sorted(key for key in found["missing_keys"] if "masked_spec_embed" not in key):
            raise Error(f"{files.folder} has no weights for {missing[0]}; fetch or copy it again")
        self.files, self.device, self.model = files, device, model.to(device).eval()
        self._seen: list[Tensor] = []
        for layer in set(layers):
            model.encoder.layers[layer - 1].register_forward_hook(self._note)

    def _note(self, _layer: object, _inputs: object, output: Tensor | tuple[Tensor, ...]) -> None:
        self._seen.append(output[0] if isinstance(output, tuple) else output)

    @torch.no_grad()
    def __call__(self, samples: np.ndarray, rate: int, band: float, dtype: torch.dtype) -> np.ndarray:
        """The mean of the layers: (frames, dim), in fp16. Audio above the rate `band` is first brought down to it."""
        audio, files = torch.from_numpy(samples.astype(np.float32) / 32768), self.files
        narrow = int(min(rate, band, files.rate))
        audio = _resampled(_resampled(audio, rate, narrow), narrow, files.rate)
        audio = torch.nn.functional.pad(audio, (0, max(0, files.window - len(audio))))
        frames, parts = (len(audio) - files.window) // files.hop + 1, []
        for first in range(0, frames, WINDOW_FRAMES):
            start, end = max(0, first - MARGIN_FRAMES), first + WINDOW_FRAMES + MARGIN_FRAMES
            window = audio[start * files.hop : (end - 1) * files.hop + files.window].to(self.device)
            if files.normalises:
                window = (window - window.mean()) / (window.var(correction=0) + 1e-7).sqrt()
            self._seen.clear()
            with products_in(dtype, self.device):
                self.model(window[None])
            parts.append(torch.cat(self._seen).float().mean(0)[first - start :][:WINDOW_FRAMES])
        return torch.cat(parts).clamp(-6e4, 6e4).half().cpu().numpy()


load_encoder = cache(FrozenEncoder)


def _resampled(audio: Tensor, old: int, new: int) -> Tensor:
    if old == new:
        return audio
    from lhotse.augmentation.resample import Resample

    return Resample(old, new)(audio[None])[0]
