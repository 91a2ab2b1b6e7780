"""The class that a program sees. It hides XLA's class, and with it XLA's and Abseil's headers."""

import re

# compile_graph knows its own headers by the word XlaCompiledCpuFunction.
_HEADER = """\
// Written by compile_graph. The class wraps an XlaCompiledCpuFunction, in the .kernels.cc file.

#ifndef {guard}
#define {guard}

#include <cstddef>
#include <cstdint>
#include <memory>

{opening}class {name} final {{
 public:
  {name}();
  ~{name}();

  // Computes the results from the arguments. Returns false if that fails.
  bool Run();

{accessors}

 private:
  void SetArgumentAt(size_t index, const void* data);
  void* ArgumentAt(size_t index) const;
  void* ResultAt(size_t index) const;

  struct {name}Function;
  const std::unique_ptr<{name}Function> function_;
}};
{closing}
#endif  // {guard}
"""

_METHODS = """
struct {cpp_class}::{name}Function {{
  ::{xla_class} compiled;
}};

{cpp_class}::{name}() : function_(new {name}Function) {{}}
{cpp_class}::~{name}() = default;
bool {cpp_class}::Run() {{ return function_->compiled.Run(); }}
void {cpp_class}::SetArgumentAt(size_t index, const void* data) {{
  function_->compiled.set_arg_data(index, data);
}}
void* {cpp_class}::ArgumentAt(size_t index) const {{
  return function_->compiled.arg_data(index);
}}
void* {cpp_class}::ResultAt(size_t index) const {{
  return function_->compiled.result_data(index);
}}
"""

# XLA's typed methods for each buffer, which move to the wrapper.
_ACCESSORS = re.compile(r"(?<=Compiled&\) = delete;\n)(?!.*delete;)(?s:.*?)(?=\n private:)")
_WRAPPER_METHODS = {
    "set_arg_data": "SetArgumentAt",
    "arg_data": "ArgumentAt",
    "result_data": "ResultAt",
}


def unique_name(cpp_class: str) -> str:
    """An identifier that no other graph of the program has."""
    return "graphpress_" + cpp_class.replace("::", "__")


def xla_class(cpp_class: str) -> str:
    """The name of the class that XLA writes."""
    return f"{unique_name(cpp_class)}::Compiled"


def declaration(cpp_class: str, xla_header: str) -> str:
    namespace, _, name = cpp_class.rpartition("::")
    return _HEADER.format(
        guard=f"{unique_name(cpp_class)}_H_",
        name=name,
        opening=f"namespace {namespace} {{\n\n" if namespace else "",
        closing=f"\n}}  // namespace {namespace}\n" if namespace else "",
        accessors=_accessors(xla_header),
    )


def definition(cpp_class: str, xla_header: str) -> str:
    """XLA's class, and the wrapper's methods that call it."""
    name = cpp_class.rpartition("::")[2]
    methods = _METHODS.format(cpp_class=cpp_class, name=name, xla_class=xla_class(cpp_class))
    # In XLA's class, the accessor of an input named "data" would hide the method arg_data.
    return _ACCESSORS.sub("", xla_header) + methods


def _accessors(xla_header: str) -> str:
    (methods,) = _ACCESSORS.findall(xla_header)
    methods = re.sub(r"(?m)^ *//.*\n", "", methods)
    for theirs, ours in _WRAPPER_METHODS.items():
        methods = re.sub(rf"\b{theirs}(?=\(\d)", ours, methods)
    return re.sub(r"\n{3,}", "\n\n", methods).strip("\n")
