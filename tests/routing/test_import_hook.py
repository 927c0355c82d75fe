"""`enable` beside other import hooks."""

import pytest

from tests.support.process import run_python

OLD_FINDER = """
        class Finder:
            def find_module(self, name, path=None):
                return None
"""
OLD_LOADER = """
        class Finder:
            def find_spec(self, name, path, target=None):
                return importlib.machinery.ModuleSpec(name, self, origin="here") if name == "cupy" else None

            def load_module(self, name):
                sys.modules[name] = types.ModuleType(name)
"""


@pytest.mark.parametrize("finder", [OLD_FINDER, OLD_LOADER], ids=["no find_spec", "no exec_module"])
def test_an_import_ends_as_it_would_without_ape(finder):
    code = f"""
        import importlib.machinery, types, ape
        {finder}
        def outcome():
            try:
                return __import__("cupy").__name__
            except (AttributeError, ImportError) as error:
                return type(error).__name__
            finally:
                sys.modules.pop("cupy", None)

        sys.meta_path[:] = [Finder()]
        before = outcome()
        ape.enable()
        print(outcome() == before)
    """
    assert run_python(code).split() == ["True"]
