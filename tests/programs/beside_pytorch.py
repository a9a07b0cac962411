"""Opens a hvd::Session between two collectives of PyTorch's own Gloo. The argument is the path of libhvd."""

import ctypes
import sys

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
dist.barrier()
libhvd = ctypes.CDLL(sys.argv[1], mode=ctypes.RTLD_GLOBAL)
session = ctypes.c_void_p()
libhvd._ZN3hvd7SessionC1Ev(ctypes.byref(session))
value = torch.ones(1)
dist.all_reduce(value)
libhvd._ZN3hvd7SessionD1Ev(ctypes.byref(session))
print(value.item())
