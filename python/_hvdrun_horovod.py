"""Makes `import horovod` give hvdrun's version of it, unless a real one can be found. hvdrun.pth imports this."""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec


class HorovodFinder:
    @classmethod
    def find_spec(cls, name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        if name != "horovod":
            return None
        # That of an editable install can come after this one.
        for finder in sys.meta_path:
            if finder is not cls and hasattr(finder, "find_spec") and (spec := finder.find_spec(name, None)):
                return spec
        from importlib.util import spec_from_file_location

        return spec_from_file_location(name, os.path.join(os.path.dirname(__file__), "hvdrun/_horovod/__init__.py"))


sys.meta_path.append(HorovodFinder)
