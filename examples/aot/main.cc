// Reads the 784 pixels of an image as text, and prints the probability of each class.
//
//   seq 0 0.001 0.783 | bazel run //examples/aot

#include <cstdio>

#include "examples/aot/classifier.h"

int main() {
  example::Classifier classifier;
  for (int i = 0; i < classifier.arg_image_count(); ++i) {
    if (std::scanf("%f", classifier.arg_image_data() + i) != 1) {
      std::fprintf(stderr, "error: give %d numbers on the standard input\n",
                   classifier.arg_image_count());
      return 1;
    }
  }
  if (!classifier.Run()) {
    std::fprintf(stderr, "error: the graph did not run\n");
    return 1;
  }
  for (int i = 0; i < classifier.result_probabilities_count(); ++i) {
    std::printf("%.9g\n", classifier.result_probabilities(0, i));
  }
}
