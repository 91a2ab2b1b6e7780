#include "tools/benchmark/files.h"

#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "tools/benchmark/runtime.h"
#include "tools/engine/error.h"
#include "tools/engine/graph_def.h"

namespace graphpress {
namespace {

namespace fs = std::filesystem;

bool HasNodes(const std::string& bytes) {
  try {
    return !ParseNodes(bytes).empty();
  } catch (const std::runtime_error&) {
    return false;
  }
}

}  // namespace

std::string ReadGraph(const std::string& path) {
  Require(fs::path(path).filename() != "saved_model.pb" &&
              !fs::exists(fs::path(path) / "saved_model.pb"),
          path, " is a SavedModel, not a GraphDef: give it to `graphpress benchmark_model`");
  const fs::path suffix = fs::path(path).extension();
  Require(suffix != ".keras" && suffix != ".h5" && suffix != ".hdf5", path,
          " is a Keras file, not a GraphDef: give it to `graphpress benchmark_model`");
  Require(fs::is_regular_file(path), path, fs::exists(path) ? " is not a file" : " does not exist",
          ": give the path of a frozen GraphDef as --graph");
  const uintmax_t size = fs::file_size(path);
  Require(size > 0, path, " is empty: export the frozen graph again");
  Require(size <= INT32_MAX, path, " is over the 2 GB that a GraphDef can hold: split the model");
  std::string bytes(size, '\0');
  Require(std::ifstream(path, std::ios::binary).read(bytes.data(), size).good(), "cannot read ",
          path, ": check its permissions");
  if (!HasNodes(bytes)) bytes = TextGraphToBinary(bytes);
  Require(HasNodes(bytes), path, " is truncated or is not a ", kGraphForms,
          ": copy or export the frozen graph again");
  return bytes;
}

void CheckWritable(const std::string& path) {
  Require(!fs::exists(path) || fs::is_regular_file(path), path,
          " is not a file: give the name of the file to write");
  Require(access(fs::absolute(path).parent_path().c_str(), W_OK) == 0, "cannot write ", path,
          ": create its folder, or choose a writable one");
}

void WriteFile(const std::string& path, const std::string& contents) {
  CheckWritable(path);
  const std::string partial = path + ".partial" + std::to_string(getpid());
  std::ofstream file(partial, std::ios::binary);
  file << contents;
  file.close();
  if (file && std::rename(partial.c_str(), path.c_str()) == 0) return;
  std::remove(partial.c_str());
  Fail("cannot write ", path, ": check that the disk has room");
}

}  // namespace graphpress
