import pytest

from compiler.base.errors import InputError
from compiler.worker.user_imports import import_plugins


@pytest.mark.parametrize("name", ["compiler", "compiler.convert", "compiler.my_ops"])
def test_a_module_named_like_our_package_is_refused(name):
    with pytest.raises(InputError, match="names trtviz's own package"):
        import_plugins([name])
