"""usage: graphpress serve MODEL [FLAGS]

Answers TensorFlow Serving's REST API and the Open Inference Protocol. MODEL is a .pb file or a
SavedModel that graphpress wrote, or a folder of numbered versions, of which the highest is served.

example: graphpress serve small
         curl -d '{"instances": [[1, 2, 3]]}' http://127.0.0.1:8501/v1/models/small:predict
"""

import importlib.util
import sys
from pathlib import Path

from absl import flags

from graphpress.base.cpus import default_thread_count
from graphpress.base.errors import InputError, InstallationError
from graphpress.cli.command import run_command

FLAGS = flags.FlagValues()
flags.DEFINE_string("model_name", None, "In the URLs. By default, the file's or folder's.", FLAGS)
flags.DEFINE_string("host", "127.0.0.1", "Where to listen. 0.0.0.0 lets other machines in.", FLAGS)
flags.DEFINE_integer("port", 8501, "0 takes a free one.", 0, 65535, FLAGS)
flags.DEFINE_integer("threads", 1, "For one request. The other CPUs serve others.", 1, 256, FLAGS)
flags.DEFINE_integer("max_body_mb", 64, "A larger request is refused.", 1, 2000, FLAGS)
flags.DEFINE_bool("share_state", False, "Serve a stateful model, with one state for all.", FLAGS)


def main(path: Path) -> None:
    if not FLAGS.host:
        raise InputError("--host is empty: give an address, such as 127.0.0.1 or 0.0.0.0")

    from graphpress.runtime.serving.served import ServedModel

    served = ServedModel(path, FLAGS.model_name, FLAGS.threads, FLAGS.share_state)
    if not importlib.util.find_spec("kserve"):
        raise InstallationError("the server is not installed: run `pip install 'kserve==0.21.*'`")
    del sys.argv[1:]  # KServe reads them as it is imported.

    from graphpress.runtime.serving.bodies import MEGABYTE
    from graphpress.runtime.serving.server import Server, serve

    concurrency = max(default_thread_count() // FLAGS.threads, 1)
    server = Server(served, concurrency, FLAGS.max_body_mb * MEGABYTE)
    serve(server, FLAGS.host, FLAGS.port, served.name)


def run() -> None:
    run_command(__doc__, FLAGS, main, files=1)


if __name__ == "__main__":
    run()
