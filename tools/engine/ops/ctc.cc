// Decoders for connectionist temporal classification, which speech and text recognizers end in.
// The length of a result depends on the scores, so these read their inputs as they are translated.

#include <cmath>
#include <map>

#include "tools/engine/ops/translation.h"

namespace graphpress {
namespace {

// [steps, samples, classes], with a count of steps for each sample.
class Scores {
 public:
  Scores(const Translation& t, Value* scores) : tensor_(scores->Load()), lengths_(t.Ints(1)) {}

  static Value* Checked(const Translation& t) {
    const Shape& shape = t.Constant(0).shape;
    Require(shape.size() == 3 && shape[2] > 0 && t.ShapeOf(1) == Shape{shape[1]},
            "it needs scores of [steps, samples, classes], and a length for each sample");
    for (const int64_t length : t.Ints(1))
      Require(length <= shape[0], "a length of ", length, " is over the ", shape[0], " steps");
    return t.Cast(t[0], DataType::kDouble);
  }

  int64_t samples() const { return lengths_.size(); }
  int64_t classes() const { return tensor_.shape[2]; }
  int64_t Steps(int64_t sample) const { return lengths_[sample]; }
  const double* At(int64_t step, int64_t sample) const {
    return tensor_.As<double>() + (step * samples() + sample) * classes();
  }

 private:
  const Tensor& tensor_;
  Shape lengths_;
};

// The indices, the values and the shape of a sparse matrix with a row for each sample.
Values Sparse(const Translation& t, const std::vector<Shape>& rows) {
  Shape places, labels;
  int64_t longest = 0;
  for (size_t row = 0; row < rows.size(); ++row) {
    for (int64_t i = 0; i < int64_t(rows[row].size()); ++i) {
      places.insert(places.end(), {int64_t(row), i});
      labels.push_back(rows[row][i]), longest = std::max(longest, i + 1);
    }
  }
  return {t.IntConstant(DataType::kInt64, {int64_t(labels.size()), 2}, places), t.IntList(labels),
          t.IntList({int64_t(rows.size()), longest})};
}

Values DecodeGreedily(const Translation& t) {
  const Scores scores(t, Scores::Checked(t));
  const int64_t given = t.node.IntOr("blank_index", -1);
  const int64_t blank = given < 0 ? given + scores.classes() : given;
  const bool merges = t.node.BoolOr("merge_repeated", false);
  std::vector<Shape> rows(scores.samples());
  Value* costs = t.builder.NewConstant(DataType::kDouble, {scores.samples(), 1});
  for (int64_t sample = 0; sample < scores.samples(); ++sample) {
    double& cost = costs->tensor.As<double>()[sample] = 0;
    for (int64_t step = 0, previous = -1; step < scores.Steps(sample); ++step) {
      const double* row = scores.At(step, sample);
      const int64_t best = std::max_element(row, row + scores.classes()) - row;
      if (best != blank && !(merges && best == previous)) rows[sample].push_back(best);
      cost -= row[previous = best];
    }
  }
  Values results = Sparse(t, rows);
  results.push_back(t.Cast(costs, t.TypeOf(0)));
  return results;
}

double LogAdd(double a, double b) {
  return a == -INFINITY ? b : std::max(a, b) + std::log1p(std::exp(-std::abs(a - b)));
}

// A sequence of labels, in a tree of them. Its chances are logarithms.
struct Prefix {
  struct Chances {
    double of_blank = -INFINITY, of_label = -INFINITY;  // That the last step gave that.
    double total = -INFINITY;
  };

  bool IsInBeam() const { return now.total > -INFINITY; }
  // Of the ways on to a child. A label repeats only after a blank.
  double ChanceBefore(int64_t next) const { return next == label ? before.of_blank : before.total; }

  Prefix* parent;
  int64_t label;
  Chances before = {}, now = {};
};

// The blank is the last class.
class BeamSearch {
 public:
  BeamSearch(int64_t width, int64_t classes) : width_(width), blank_(classes - 1) {
    root_.now = {0, -INFINITY, 0};
    Offer(root_);
  }

  void Step(const double* log_chances) {
    const std::vector<Prefix*> prefixes = BestFirst();
    beam_.clear();
    for (Prefix* each : prefixes) each->before = each->now;
    for (Prefix* each : prefixes) {
      Prefix::Chances& now = each->now;
      if (Prefix* parent = each->parent) {
        if (parent->IsInBeam())
          now.of_label = LogAdd(now.of_label, parent->ChanceBefore(each->label));
        now.of_label += log_chances[each->label];
      }
      now.of_blank = each->before.total + log_chances[blank_];
      now.total = LogAdd(now.of_blank, now.of_label);
      Offer(*each);
    }
    for (Prefix* each : prefixes) {
      if (!WouldTake(each->before.total)) continue;
      for (int64_t label = 0; label < blank_; ++label)
        Extend(*each, label, each->ChanceBefore(label) + log_chances[label]);
    }
  }

  std::vector<Prefix*> BestFirst() const {
    std::vector<Prefix*> prefixes;
    for (const auto& entry : beam_) prefixes.push_back(entry.second);
    return prefixes;
  }

 private:
  bool WouldTake(double total) const {
    return total > -INFINITY && (int64_t(beam_.size()) < width_ || total > beam_.rbegin()->first);
  }

  void Offer(Prefix& prefix) {
    if (!WouldTake(prefix.now.total)) return void(prefix.now = {});
    beam_.emplace(prefix.now.total, &prefix);
    if (int64_t(beam_.size()) <= width_) return;
    beam_.rbegin()->second->now = {};
    beam_.erase(std::prev(beam_.end()));
  }

  // As in TensorFlow, a child that has dropped out of the beam and cannot return is not extended.
  void Extend(Prefix& parent, int64_t label, double total) {
    auto found = children_.find({&parent, label});
    if (found != children_.end() && found->second.IsInBeam()) return;
    if (!WouldTake(total)) {
      if (found != children_.end()) found->second.before = {};
      return;
    }
    if (found == children_.end()) {
      MemoryLimit::Count(2 * sizeof(Prefix));
      found = children_.emplace(std::pair(&parent, label), Prefix{&parent, label}).first;
    }
    found->second.now = {-INFINITY, total, total};
    Offer(found->second);
  }

  int64_t width_, blank_;
  Prefix root_ = {nullptr, -1};
  std::map<std::pair<Prefix*, int64_t>, Prefix> children_;
  std::multimap<double, Prefix*, std::greater<>> beam_;
};

Shape LabelsOf(const Prefix* prefix, bool merges) {
  Shape labels;
  for (; prefix->parent; prefix = prefix->parent) {
    if (!merges || prefix->label != prefix->parent->label) labels.push_back(prefix->label);
  }
  return {labels.rbegin(), labels.rend()};
}

Values DecodeBeams(const Translation& t) {
  const Scores scores(t, t.Apply("LogSoftmax", {Scores::Checked(t)}));
  const int64_t width = t.node.Int("beam_width"), paths = t.node.Int("top_paths");
  Require(paths >= 1 && paths <= width && width <= kMaxParts, "it cannot find ", paths,
          " paths with a beam of ", width);
  Value* chances = t.builder.NewConstant(DataType::kDouble, {scores.samples(), paths});
  MemoryLimit::Count(chances->tensor.Size() * sizeof(Shape));
  std::vector<std::vector<Shape>> found(paths);
  for (int64_t sample = 0; sample < scores.samples(); ++sample) {
    BeamSearch search(width, scores.classes());
    for (int64_t step = 0; step < scores.Steps(sample); ++step)
      search.Step(scores.At(step, sample));
    const std::vector<Prefix*> best = search.BestFirst();
    Require(int64_t(best.size()) >= paths, "sample ", sample, " has fewer than ", paths, " paths");
    for (int64_t path = 0; path < paths; ++path) {
      found[path].push_back(LabelsOf(best[path], t.node.BoolOr("merge_repeated", true)));
      chances->tensor.As<double>()[sample * paths + path] = best[path]->now.total;
    }
  }
  Values results(3 * paths);
  for (int64_t path = 0; path < paths; ++path) {
    const Values parts = Sparse(t, found[path]);
    for (int part = 0; part < 3; ++part) results[part * paths + path] = parts[part];
  }
  results.push_back(t.Cast(chances, t.TypeOf(0)));
  return results;
}

}  // namespace

Ops CtcOps() {
  constexpr const char* kOutputs = "decoded_indices decoded_values decoded_shape log_probability";
  return {
      Op("CTCBeamSearchDecoder", DecodeBeams)
          .On(kReals)
          .Reading({0, 1})
          .Giving(kOutputs)
          .EachCounted("top_paths"),
      Op("CTCGreedyDecoder", DecodeGreedily).On(kReals).Reading({0, 1}).Giving(kOutputs),
  };
}

}  // namespace graphpress
