"""A script that calls the wheel's compiler, which aborts on some graphs.

Its argument is JSON. It prints why the compiler refused, if it did.
"""

import json
import sys

if __name__ == "__main__":
    sys.modules["keras"] = None  # type: ignore[assignment]  # Its import takes seconds.
    from tensorflow.python import _pywrap_tfcompile

    try:
        _pywrap_tfcompile.Compile(**json.loads(sys.argv[1]))
    except Exception as error:
        print(getattr(error, "message", error))
        sys.exit(1)
