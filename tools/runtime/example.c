/* Runs a graph with one float32 input, and writes the bytes of its outputs.
 *
 * usage: example GRAPH.pb INPUT.raw SIZE... > OUTPUTS.raw */

#include <stdio.h>
#include <stdlib.h>

#include "graphpress.h"

enum { kMaxRank = 8 };

static void Require(int holds, const char* message) {
  if (holds) return;
  fprintf(stderr, "error: %s\n", message);
  exit(1);
}

static void Check(graphpress_status status) {
  Require(status == GRAPHPRESS_OK, graphpress_last_error());
}

static void* ReadFile(const char* path, size_t* bytes) {
  FILE* file = fopen(path, "rb");
  void* data = NULL;
  if (file && fseek(file, 0, SEEK_END) == 0) data = malloc((*bytes = ftell(file)) + 1);
  if (!data || fseek(file, 0, SEEK_SET) != 0 || fread(data, 1, *bytes, file) != *bytes) {
    perror(path);
    exit(1);
  }
  fclose(file);
  return data;
}

int main(int argc, char** argv) {
  Require(argc >= 3 && argc <= 3 + kMaxRank, "usage: example GRAPH.pb INPUT.raw SIZE...");
  size_t bytes;
  void* file = ReadFile(argv[1], &bytes);
  graphpress_model* model;
  Check(graphpress_load(file, bytes, NULL, NULL, 0, &model));
  free(file);

  int64_t shape[kMaxRank];
  for (int i = 3; i < argc; ++i) shape[i - 3] = atoll(argv[i]);
  file = ReadFile(argv[2], &bytes);
  const graphpress_tensor input = {GRAPHPRESS_FLOAT32, argc - 3, shape, file, bytes};
  Check(graphpress_set_input(model, 0, &input));
  free(file);

  Check(graphpress_run(model));
  for (int i = 0; graphpress_output_name(model, i); ++i) {
    graphpress_tensor output;
    Check(graphpress_get_output(model, i, &output));
    Require(fwrite(output.data, 1, output.bytes, stdout) == output.bytes && fflush(stdout) == 0,
            "cannot write the outputs");
  }
  graphpress_free(model);
  return 0;
}
