from hvdrun.torch import ccl_built, ddl_built, gloo_built, mpi_built, nccl_built

__all__ = ["ccl_built", "ddl_built", "gloo_built", "mpi_built", "nccl_built"]
