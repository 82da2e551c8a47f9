"""Finding and driving Kaldi's programs. Nothing here imports torch."""
