#!/usr/bin/env python3
from sparse_dropout.commands import run_script

run_script("dnn", __file__, prog="local/run_dnn.sh")
