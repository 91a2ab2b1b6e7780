"""usage: graphpress TOOL [FLAGS]      (graphpress TOOL --help lists a tool's flags)

  freeze_graph             makes one GraphDef of a checkpoint, SavedModel or Keras file
  optimize_for_inference   removes the training parts, and folds batch norms
  transform_graph          runs a pipeline of transforms of your choice
  quantize_graph           makes a frozen graph smaller and faster, in 8 bits
  serve                    answers HTTP requests with a model, without TensorFlow
  benchmark_model          times a graph, layer by layer
  summarize_graph          lists a graph's inputs, outputs, ops and parameters
  compare_graphs           finds the first difference between two graphs
  graph_to_dot             writes a graph as DOT, or draws it
  compile_graph            compiles a float graph to an object file and a header, with XLA
  compare_variants         gives the size, time and error of each form of a model
  compare_speed            times 8-bit graphs against float TensorFlow and other engines
  roofline                 gives each 8-bit layer's time and share of the CPU's peak
  demo                     quantizes a small model, or yours, and compares it with float

example: graphpress quantize_graph --input=float.pb --output=int8.pb \\
             --output_node_names=logits --calibration_data=samples.npz
"""

import importlib
import sys

from graphpress.cli.command import fail

TOOLS = (
    "freeze_graph",
    "optimize_for_inference",
    "transform_graph",
    "quantize_graph",
    "serve",
    "benchmark_model",
    "summarize_graph",
    "compare_graphs",
    "graph_to_dot",
    "compile_graph",
    "compare_variants",
    "compare_speed",
    "roofline",
    "demo",
)


def run() -> None:
    tool = sys.argv.pop(1) if len(sys.argv) > 1 else "--help"
    if tool in ("-h", "--help"):
        print(__doc__, end="")
    elif tool in TOOLS:
        importlib.import_module(f"graphpress.cli.{tool}").run()
    else:
        fail(f"{tool!r} is not a tool: use one of {', '.join(TOOLS)}")


if __name__ == "__main__":
    run()
