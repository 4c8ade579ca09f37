"""With this folder and the windowsml wheel on PYTHONPATH, the Windows ML worker runs off Windows.

The wheel's Python layer runs unchanged. What stands in is what only Windows has: its DLLs, and comtypes.
"""

import sys

if any(argument.endswith("winml_worker.py") for argument in sys.orig_argv):
    import windows_libraries

    windows_libraries.import_wheel()
