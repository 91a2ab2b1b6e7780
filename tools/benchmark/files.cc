#include "tools/benchmark/files.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <tuple>

#include "tools/benchmark/runtime.h"
#include "tools/graphdef/error.h"
#include "tools/graphdef/node.h"

namespace graphpress {
namespace {

namespace fs = std::filesystem;

bool HasNodes(const std::string& bytes) {
  try {
    return !ParseNodes(bytes).empty();
  } catch (const Malformed&) {
    return false;
  }
}

// Windows saves "Unicode" text as UTF-16, after a byte order mark. Broken text gives nothing.
std::string AsUtf8(const std::string& text) {
  const bool is_big_endian = text.rfind("\xfe\xff", 0) == 0;
  if (!is_big_endian && text.rfind("\xff\xfe", 0) != 0) return text;
  std::u16string units;
  for (size_t i = 2; i + 1 < text.size(); i += 2) {
    const uint8_t low = text[i + is_big_endian], high = text[i + !is_big_endian];
    units.push_back(high << 8 | low);
  }
  try {
    return fs::path(units).string();
  } catch (const std::runtime_error&) {
    return "";
  }
}

// The last link may name a file that does not exist yet.
fs::path BehindLinks(const std::string& path) {
  fs::path target = fs::absolute(path);
  while (fs::is_symlink(target)) target = target.parent_path() / fs::read_symlink(target);
  return target;
}

// Gives the draft the permissions of an `earlier` file, as far as allowed. Sets errno on failure.
bool WriteDraft(const std::string& draft, const std::string& contents, const fs::path& earlier) {
  std::FILE* file = std::fopen(draft.c_str(), "wb");
  if (!file) return false;
  if (struct stat status; stat(earlier.c_str(), &status) == 0) {
    fchmod(fileno(file), status.st_mode);
    std::ignore = fchown(fileno(file), -1, status.st_gid);
    std::ignore = fchown(fileno(file), status.st_uid, -1);
  }
  const bool is_whole = std::fwrite(contents.data(), 1, contents.size(), file) == contents.size() &&
                        std::fflush(file) == 0 && fsync(fileno(file)) == 0;
  return std::fclose(file) == 0 && is_whole;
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
  if (!HasNodes(bytes)) bytes = TextGraphToBinary(AsUtf8(bytes));
  Require(HasNodes(bytes), path, " is truncated or is not a ", kGraphForms,
          ": copy or export the frozen graph again");
  return bytes;
}

void CheckWritable(const std::string& path, const std::string& graph) {
  // These link to whatever the shell opened, which may be a log that it appends to.
  const bool is_stream = path == "/dev/stdin" || path == "/dev/stdout" || path == "/dev/stderr" ||
                         fs::path(path).parent_path() == "/dev/fd" ||
                         fs::path(path).parent_path() == "/proc/self/fd";
  std::error_code unreachable;
  Require(!is_stream && (!fs::exists(path, unreachable) || fs::is_regular_file(path)), path,
          " is not a file: give the name of the file to write");
  Require(!unreachable && access((BehindLinks(path).parent_path() / ".").c_str(), W_OK) == 0,
          "cannot write ", path, ": create its folder, or choose a writable one");
  // A rename would replace it regardless.
  struct stat status;
  Require(stat(path.c_str(), &status) != 0 ||
              ((status.st_mode & (S_IWUSR | S_IWGRP | S_IWOTH)) && access(path.c_str(), W_OK) == 0),
          path, " is read-only: choose another path, or make it writable");
  Require(!fs::equivalent(path, graph, unreachable), path,
          " is the graph to time, which writing would destroy: choose another path");
}

void WriteFile(const std::string& path, const std::string& contents, const std::string& graph) {
  CheckWritable(path, graph);
  const fs::path target = BehindLinks(path);
  // Named as in py/graphpress/base/scratch.py, which removes those that a SIGKILL left.
  std::string folder = target.parent_path() / ".graphpress-tmp-XXXXXX";
  const bool has_folder = mkdtemp(folder.data());
  const std::string draft = folder + "/new";
  const bool is_written = has_folder && WriteDraft(draft, contents, target) &&
                          std::rename(draft.c_str(), target.c_str()) == 0;
  const int reason = errno;
  std::error_code ignored;
  if (has_folder) fs::remove_all(folder, ignored);
  Require(is_written, "cannot write ", path, ": ", std::strerror(reason),
          "; free some room, or choose another path");
}

}  // namespace graphpress
