"""Makes one tuned call and one untuned call, and checks nothing."""

import torch
from toylib import ops

ops.scale(torch.ones(512, 2)[:, 1], 3.0, torch.ones(512))
ops.negate(torch.ones(512))
