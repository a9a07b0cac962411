from hvdrun import run

__all__ = ["run"]
