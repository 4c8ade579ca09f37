"""As much of comtypes, which imports only on Windows, as the wheel uses. A COM object is a Python object here."""

import ctypes
import traceback

E_FAIL, E_NOINTERFACE = 0x80004005, 0x80004002
objects = {}  # By address.


class COMError(Exception):
    def __init__(self, hresult):
        self.hresult = hresult


class COMObject:
    pass


def GUID(text):
    return ctypes.create_string_buffer(text.encode())


def STDMETHOD(result, name, arguments):
    return name, ctypes.CFUNCTYPE(result, *arguments)


def hand_out(out, value):
    """Writes an object's address to the pointer at `out`."""
    objects[id(value)] = value
    ctypes.c_void_p.from_address(out).value = id(value)


def _behind(pointer):
    return objects[ctypes.cast(pointer, ctypes.c_void_p).value]


def _method(name, signature):
    """Each call crosses ctypes with the types that the wheel declares, and fails as an HRESULT."""

    def call(pointer, *arguments):
        def answer(*converted):
            try:
                getattr(_behind(pointer), name)(*converted)
            except COMError as error:
                return error.hresult
            except Exception:
                traceback.print_exc()
                return E_FAIL
            return 0

        return signature(answer)(*arguments)

    return call


def _query_interface(pointer, interface):
    if interface.__name__ not in _behind(pointer).interfaces:
        raise COMError(E_NOINTERFACE)
    return ctypes.cast(pointer, ctypes.POINTER(interface))


class _Interface(type(ctypes.Structure)):
    def __init__(cls, name, bases, namespace):
        super().__init__(name, bases, namespace)
        pointer = ctypes.POINTER(cls)
        pointer.QueryInterface = _query_interface
        for method, signature in namespace.get("_methods_", ()):
            setattr(pointer, method, _method(method, signature))


class IUnknown(ctypes.Structure, metaclass=_Interface):
    pass
