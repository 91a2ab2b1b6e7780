// TensorFlow's own graph transforms, unguarded. transform_graph runs this as a subprocess for the
// steps that it leaves to them, so that their crashes and hangs stay out of its process.

namespace tensorflow::graph_transforms {

// The wheel's libtensorflow_cc exports this, but ships no header for it.
int ParseFlagsAndTransformGraph(int argc, char** argv, bool init_main);

}  // namespace tensorflow::graph_transforms

int main(int argc, char** argv) {
  return tensorflow::graph_transforms::ParseFlagsAndTransformGraph(argc, argv, /*init_main=*/true);
}
