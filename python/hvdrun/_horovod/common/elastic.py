from hvdrun.torch.elastic import ObjectState, State

__all__ = ["ObjectState", "State"]
