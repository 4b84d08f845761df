"""A script for `shapes --capture` to run."""

import sys

import torch

torch.nn.functional.conv2d(torch.ones(int(sys.argv[1]), 3, 8, 8), torch.ones(4, 3, 3, 3))
