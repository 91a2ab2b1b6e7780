#include "tools/engine/graph/importer.h"

#include <algorithm>
#include <set>

#include "tools/engine/graph/constants.h"
#include "tools/engine/ops/translation.h"
#include "tools/graphdef/limits.h"

namespace graphpress {
namespace {

// The condition of what lies behind a Switch whose constant predicate never takes that way.
constexpr Condition kNever = {kNoSlot, false};

bool IsDead(const Guard& guard) { return !guard.empty() && guard[0] == kNever; }

void Restrict(Guard& guard, const Guard& more) {
  for (const Condition& condition : more) {
    const auto place = std::lower_bound(guard.begin(), guard.end(), condition);
    if (place == guard.end() || *place != condition) guard.insert(place, condition);
  }
  Require(guard.size() <= kMaxCallDepth, "branches nest over ", kMaxCallDepth, " deep");
}

// A tensor of the source, as the graph has it.
struct Wire {
  // A reference is TensorFlow 1's variable, which any op may read as a tensor.
  enum Kind { kValue, kResource, kReference };

  Slot slot = kNoSlot;
  Guard guard;
  Kind kind = kValue;
};
using Wires = std::vector<Wire>;

// Bounds the work of one import, which calls and loops multiply.
struct Budget {
  int depth = 0;
  size_t nodes = 0;
};

// Imports one source into a graph, which may hold others already.
class Scope {
 public:
  Scope(const Source& source, Graph& graph, Budget& budget, Guard guard = {})
      : source_(source), graph_(graph), budget_(budget), guard_(std::move(guard)) {
    Require(++budget_.depth <= 2 * kMaxCallDepth, "calls and loops nest over ", kMaxCallDepth,
            " deep");
  }
  ~Scope() { --budget_.depth; }

  // A name that is fed keeps that value, even if its node runs for another output.
  void Feed(const std::string& tensor, const Wire& wire) {
    const Edge edge = source_.Parse(tensor);
    fed_.emplace(std::pair(edge.node, edge.port), wire);
    fed_.emplace(std::pair(edge.node, -1), wire);
  }

  Wire AddParameter(Wire::Kind kind = Wire::kValue) {
    return {graph_.parameters.emplace_back(graph_.NewSlot()), {}, kind};
  }

  // Imports what the tensors and the control edges among `fetches` need. Returns the tensors.
  Wires Import(const Names& fetches) {
    for (const Node* root : Needed(fetches)) ImportAfterInputs(*root);
    Guard unused;
    return Resolve(fetches, unused);
  }

  void Return(const Wires& results) {
    for (const Wire& result : results) {
      Require(!IsDead(result.guard), "an output lies in a branch that is never taken");
      graph_.results.push_back(AsValue(result, result.guard).slot);
    }
  }

 private:
  struct Imported {
    bool is_done = false;
    Guard guard;
    Wires outputs;
    int instruction = -1;  // If its outputs are made as they are asked for.
  };

  // Null if the tensor is fed. Control edges to missing nodes do no harm.
  const Node* NodeOf(const std::string& tensor) const {
    const Edge edge = source_.Parse(tensor);
    if (fed_.count({edge.node, edge.port})) return nullptr;
    const Node* node = source_.Find(edge.node);
    Require(node || edge.port < 0, "'", tensor, "' is not a node of the graph");
    return node;
  }

  // A loop's nodes are imported in scopes of their own, so here its Exits need only its inputs.
  Names Dependencies(const Node& node) const {
    if (node.op != "Exit") return node.inputs;
    const Loop& loop = source_.LoopOf(node);
    Names inputs = loop.waits_for;
    for (const Loop::Variable& variable : loop.variables) inputs.push_back(variable.first);
    return inputs;
  }

  // In the source's order, which the layers then keep.
  std::set<const Node*> Needed(const Names& fetches) {
    std::set<const Node*> needed;
    std::vector<const Node*> open;
    const auto add = [&](const Names& tensors) {
      for (const std::string& tensor : tensors) {
        if (const Node* node = NodeOf(tensor); node && needed.insert(node).second)
          open.push_back(node);
      }
    };
    for (add(fetches); !open.empty();) {
      const Node& node = *open.back();
      open.pop_back();
      Require(++budget_.nodes <= 2 * kMaxNodes, "the graph has over ", 2 * kMaxNodes,
              " nodes with its calls inlined");
      AtNode(node.name, [&] { add(Dependencies(node)); });
    }
    return needed;
  }

  // Without recursion, since a graph can be deep.
  void ImportAfterInputs(const Node& root) {
    struct Visit {
      const Node* node;
      Names inputs;
      size_t next = 0;
    };
    std::vector<Visit> path;
    const auto enter = [&](const Node* node) {
      if (node && imported_.try_emplace(node).second) path.push_back({node, Dependencies(*node)});
    };
    for (enter(&root); !path.empty();) {
      Visit& visit = path.back();
      if (visit.next < visit.inputs.size()) {
        enter(NodeOf(visit.inputs[visit.next++]));
        continue;
      }
      AtNode(visit.node->name, [&] { ImportNode(*visit.node, visit.inputs); });
      path.pop_back();
    }
  }

  // Returns the data inputs, and adds the control edges' conditions to `guard`.
  Wires Resolve(const Names& tensors, Guard& guard) {
    Wires wires;
    for (const std::string& tensor : tensors) {
      const Edge edge = source_.Parse(tensor);
      const Node* node = NodeOf(tensor);
      if (edge.port >= 0) {
        wires.push_back(node ? Output(imported_.at(node), edge.port, tensor)
                             : fed_.at({edge.node, edge.port}));
      } else if (node) {
        Restrict(guard, imported_.at(node).guard);
      }
    }
    return wires;
  }

  Wire Output(Imported& node, size_t port, const std::string& tensor) {
    Require(node.is_done, "it is in a cycle with '", tensor, "': export the frozen graph again");
    if (port < node.outputs.size()) return node.outputs[port];
    if (IsDead(node.guard)) return {kNoSlot, node.guard};
    Require(node.instruction >= 0 && port < kMaxParts, "there is no such output as '", tensor,
            "' in the engine");
    std::vector<Slot>& outputs = graph_.instructions[node.instruction].outputs;
    if (port >= outputs.size()) {
      MemoryLimit::Count(port * sizeof(Slot));
      outputs.resize(port + 1, kNoSlot);
    }
    if (outputs[port] == kNoSlot) outputs[port] = graph_.NewSlot();
    return {outputs[port], node.guard};
  }

  Instruction& Emit(const Node& node, const Op* op, const Wires& inputs, const Guard& guard) {
    Instruction& instruction = graph_.instructions.emplace_back();
    instruction.node = node, instruction.op = op, instruction.guard = guard;
    instruction.effect = op ? op->effect : Effect::kNone;
    for (const Wire& input : inputs) instruction.inputs.push_back(input.slot);
    return instruction;
  }

  Wire AddOutput(Instruction& instruction, Wire::Kind kind = Wire::kValue) {
    return {instruction.outputs.emplace_back(graph_.NewSlot()), instruction.guard, kind};
  }

  // Emits an op that stands for part of a node.
  Wire Apply(const char* op, const std::string& name, const Wires& inputs, const Guard& guard) {
    Node node;
    node.name = name, node.op = op;
    return AddOutput(Emit(node, FindOp(op), inputs, guard));
  }

  Wire AsValue(const Wire& wire, const Guard& guard, const std::string& reader = "") {
    return wire.kind == Wire::kReference ? Apply("ReadVariableOp", reader, {wire}, guard) : wire;
  }

  void ImportNode(const Node& node, const Names& dependencies) {
    Imported& result = imported_.at(&node);
    if (result.is_done) return;  // Another Exit has imported its loop.
    const Op* op = FindOp(node.op);
    Guard guard = guard_;
    Wires inputs = Resolve(dependencies, guard);
    if (op && op->kind == OpKind::kMerge) {
      ImportMerge(node, *op, inputs, result);
    } else {
      for (const Wire& input : inputs) Restrict(guard, input.guard);
      result.guard = guard;
      if (!IsDead(guard)) ImportLiveNode(node, op, std::move(inputs), result);
    }
    result.is_done = true;
  }

  void ImportLiveNode(const Node& node, const Op* op, Wires inputs, Imported& result) {
    const Guard& guard = result.guard;
    const auto is_variable = [](const Wire& wire) { return wire.kind != Wire::kValue; };
    if (source_.functions().count(node.op)) {
      result.outputs = Call(node.op, graph_, inputs, guard);
      return;
    }
    if (!op) {
      Instruction& lacking = Emit(node, op, inputs, guard);
      // It may change the variable, so it cannot be left out.
      if (std::any_of(inputs.begin(), inputs.end(), is_variable))
        lacking.effect = Effect::kWritesState;
      result.instruction = graph_.instructions.size() - 1;
      return;
    }
    const bool takes_variable =
        op->effect == Effect::kReadsState || op->effect == Effect::kWritesState;
    // A variable goes into a loop as it is, since the loop may assign it.
    for (size_t i = takes_variable; i < inputs.size() && node.op != "Exit"; ++i)
      inputs[i] = AsValue(inputs[i], guard, node.name);
    const auto need = [&](size_t count) {
      Require(inputs.size() >= count, "it has too few inputs");
    };
    switch (op->kind) {
      case OpKind::kLoopPart:
        if (node.op == "Exit") return ImportLoop(node, inputs, guard);
        Require(node.op != "Enter", "it leads to no Exit: export the frozen graph again");
        [[fallthrough]];
      case OpKind::kIdentity:
        for (Wire& input : inputs) input.guard = guard;
        result.outputs = std::move(inputs);
        return;
      case OpKind::kCall:
        result.outputs = Call(node.FunctionName("f"), graph_, inputs, guard);
        return;
      case OpKind::kRegion:
        result.outputs = InlineRegion(node, inputs, guard);
        return;
      case OpKind::kSwitch:
        need(2);
        result.outputs = {Switched(inputs[0], inputs[1], guard, false),
                          Switched(inputs[0], inputs[1], guard, true)};
        return;
      case OpKind::kIf:
      case OpKind::kWhile:
        need(op->kind == OpKind::kIf);
        result.outputs = ImportWithBodies(node, *op, inputs, guard);
        return;
      case OpKind::kUpdate: {
        need(2);
        const Wire old = Apply("ReadVariableOp", node.name, {inputs[0]}, guard);
        const Wire updated =
            Apply(static_cast<const char*>(op->detail), node.name, {old, inputs[1]}, guard);
        result.outputs = {Apply("AssignVariableOp", node.name, {inputs[0], updated}, guard)};
        return;
      }
      default:
        if (op->effect == Effect::kChecks && !inputs.empty())
          inputs.resize(1);  // The rest is its message.
        Instruction& instruction = Emit(node, op, inputs, guard);
        result.instruction = graph_.instructions.size() - 1;
        if (node.op == "VarHandleOp") result.outputs = {AddOutput(instruction, Wire::kResource)};
        if (node.op.rfind("Variable", 0) == 0)
          result.outputs = {AddOutput(instruction, Wire::kReference)};
        if (op->kind == OpKind::kConst && node.Has("dtype") &&
            node.TypeNumber("dtype") == int(DataType::kBool)) {
          result.outputs = {AddOutput(instruction)};
          if (node.TensorOf("value").shape.empty())
            graph_.constants[result.outputs[0].slot] = ReadConstant(node);
        }
    }
  }

  Wire Switched(Wire value, const Wire& predicate, const Guard& guard, bool way) const {
    value.guard = guard;
    if (const SharedConstant& known = graph_.constants[predicate.slot]) {
      if ((*known->tensor().As<uint8_t>() != 0) != way) value.guard = {kNever};
    } else {
      Restrict(value.guard, {{predicate.slot, way}});
    }
    return value;
  }

  // It runs where any input does, so it keeps the conditions that they all have.
  void ImportMerge(const Node& node, const Op& op, const Wires& inputs, Imported& result) {
    Guard& guard = result.guard = {kNever};
    for (const Wire& input : inputs) {
      if (IsDead(input.guard)) continue;
      if (IsDead(guard)) guard = input.guard;
      const auto is_own = [&](const Condition& each) {
        return !std::count(input.guard.begin(), input.guard.end(), each);
      };
      guard.erase(std::remove_if(guard.begin(), guard.end(), is_own), guard.end());
    }
    if (IsDead(guard)) return;
    Wires live;
    for (const Wire& input : inputs) {
      if (!IsDead(input.guard)) live.push_back(AsValue(input, input.guard, node.name));
    }
    if (live.size() == 1) {
      result.outputs = live;
      return;
    }
    Instruction& merge = Emit(node, &op, live, guard);
    for (const Wire& input : live) merge.choices.push_back(input.guard);
    result.outputs = {AddOutput(merge)};
  }

  // Imports another source into `graph`, with `arguments` for the tensors that `feeds` names.
  Wires Inline(const Source& source, Graph& graph, const Names& feeds, const Wires& arguments,
               const Names& fetches, const Guard& guard) {
    Scope scope(source, graph, budget_, guard);
    for (size_t i = 0; i < arguments.size(); ++i) scope.Feed(feeds[i], arguments[i]);
    Wires results = scope.Import(fetches);
    for (Wire& result : results) Restrict(result.guard, guard);
    return results;
  }

  Wires Call(std::string_view name, Graph& graph, const Wires& arguments, const Guard& guard) {
    const auto found = source_.functions().find(name);
    Require(found != source_.functions().end(), "the graph has no function '", name, "'");
    const FunctionDef& callee = found->second;
    Require(arguments.size() == callee.parameters.size(), "function '", name, "' takes ",
            callee.parameters.size(), " inputs, not ", arguments.size());
    const Source source(callee.nodes, source_.functions(), /*is_function=*/true);
    Names fetches = callee.results;
    for (const std::string& target : callee.targets) fetches.push_back("^" + target);
    return Inline(source, graph, callee.parameters, arguments, fetches, guard);
  }

  Wires InlineRegion(const Node& node, const Wires& inputs, const Guard& guard) {
    const Region region(node);
    Require(region.inputs.size() == inputs.size(), "the region takes ", region.inputs.size(),
            " inputs, not ", inputs.size());
    const Source source(region.nodes, region.functions);
    return Inline(source, graph_, region.inputs, inputs, region.outputs, guard);
  }

  Wires ImportWithBodies(const Node& node, const Op& op, const Wires& inputs, const Guard& guard) {
    const bool is_loop = op.kind == OpKind::kWhile;
    const std::vector<std::string_view> names =
        is_loop ? std::vector{node.FunctionName("cond"), node.FunctionName("body")}
        : node.Has("branches")
            ? node.FunctionNames("branches")
            : std::vector{node.FunctionName("else_branch"), node.FunctionName("then_branch")};
    Require(!names.empty(), "it has no branch");
    std::vector<Graph> bodies(names.size());
    Wires results;
    for (size_t i = 0; i < names.size(); ++i) {
      Scope scope(source_, bodies[i], budget_);
      Wires parameters;
      for (size_t at = !is_loop; at < inputs.size(); ++at)
        parameters.push_back(scope.AddParameter(inputs[at].kind));
      scope.Return(results = Call(names[i], bodies[i], parameters, {}));
      const size_t count = !is_loop ? bodies[0].results.size() : i ? inputs.size() : 1;
      Require(results.size() == count, "function '", names[i], "' must give ", count, " outputs");
    }
    Instruction& instruction = Emit(node, &op, inputs, guard);
    instruction.bodies = std::move(bodies);
    for (Wire& result : results) result = AddOutput(instruction, result.kind);
    return results;
  }

  // Makes a While of the loop that `exit` leaves, and gives all its Exits their values.
  void ImportLoop(const Node& exit, const Wires& inputs, const Guard& guard) {
    const Loop& loop = source_.LoopOf(exit);
    Require(inputs.size() == loop.variables.size(), "an Enter must have one input");
    std::vector<Graph> bodies(2);
    for (const bool is_body : {false, true}) {
      Scope scope(source_, bodies[is_body], budget_);
      Names fetches;
      for (size_t i = 0; i < inputs.size(); ++i) {
        const Loop::Variable& variable = loop.variables[i];
        const Wire parameter = scope.AddParameter(inputs[i].kind);
        for (const std::string& tensor : variable.inside) scope.Feed(tensor, parameter);
        fetches.push_back(variable.next.empty() ? variable.inside[0] : variable.next);
      }
      Wires results = scope.Import(is_body ? fetches : Names{loop.condition});
      for (size_t i = 0; is_body && i < results.size(); ++i) {
        if (loop.variables[i].next.empty()) results[i].kind = Wire::kValue;  // It is not read here.
      }
      scope.Return(results);
    }
    Instruction& instruction = Emit(exit, FindOp("While"), inputs, guard);
    instruction.bodies = std::move(bodies);
    for (const Loop::Variable& variable : loop.variables) {
      const Wire last = AddOutput(instruction);
      for (const std::string& name : variable.exits)
        imported_[source_.Find(name)] = {true, guard, {last}};
    }
  }

  const Source& source_;
  Graph& graph_;
  Budget& budget_;
  Guard guard_;  // Of the node that holds this source.
  std::map<std::pair<std::string, int>, Wire> fed_;
  std::map<const Node*, Imported> imported_;
};

}  // namespace

Graph Import(const Source& source, const Names& feeds, const Names& fetches) {
  Graph graph;
  Budget budget;
  const MemoryLimit limit;
  Scope scope(source, graph, budget);
  for (const std::string& name : feeds) scope.Feed(name, scope.AddParameter());
  const Wires results = scope.Import(fetches);
  Require(results.size() == fetches.size(), "an output must be a tensor, not a control edge");
  scope.Return(results);
  return graph;
}

}  // namespace graphpress
