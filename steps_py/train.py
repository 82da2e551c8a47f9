#!/usr/bin/env python3
from sparse_dropout.commands import run_script

run_script("train", __file__)
