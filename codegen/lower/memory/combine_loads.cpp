#include <algorithm>
#include <map>

#include "codegen/analysis/straight_lines.h"
#include "codegen/analysis/vector_access.h"
#include "codegen/lower/memory/combine.h"
#include "ir/affine.h"
#include "ir/visit.h"

namespace lanewise::codegen {
namespace {

using namespace ir;

/// Counts the writes so far, so that equal Loads with equal versions have equal values.
class Versions {
 public:
  void pass(const Stmt& s) {
    if (const Buffer buffer = written_by(s)) ++writes_[buffer];
  }

  int64_t of(const Expr& read) {
    if (std::ranges::none_of(read->args, &ExprNode::reads_memory, &Expr::get)) return writes_[read->buffer];
    int64_t total = 0;
    for (const Expr& part : loads_in(read)) total += writes_[part->buffer];
    return total;
  }

 private:
  std::unordered_map<Buffer, int64_t> writes_;
};

/// The reads that fall in one chunk.
struct Group {
  Chunk chunk;
  std::vector<std::pair<int, Expr>> reads;  // by lane; one lane may be read under several predicates
  Substitution values;                      // of those that have been loaded
};

/// Registers that lie side by side move as a vector.
Expr join_registers(const Expr& e) {
  if (e->op != Op::Pack || e->type.bytes() > widest_access_bytes) return e;
  const Expr& first = e->args[0];
  if (first->op != Op::Load || first->buffer->space != local || !is_true(first->predicate())) return e;
  const int64_t start = constant_term(first->args[0]);
  for (int lane = 0; lane < e->type.lanes; ++lane) {
    if (e->args[lane] != load(first->buffer, {start + lane})) return e;
  }
  return start % e->type.lanes == 0 ? load(first->buffer, {start}, boolean(true), e->type.lanes) : e;
}

/// It can be tested ahead of the statement that reads.
bool has_known_predicate(const Expr& read) { return !read->predicate()->reads_memory; }

class LoadCombiner {
 public:
  Stmts run(const Stmts& code) {
    for (const Stmt& s : code) {
      for (const Expr& read : as<AsyncCopy>(s) == nullptr ? loads_in(s) : Exprs{}) {
        if (read->buffer->space == local) continue;
        Group& group = group_of(read);
        const std::pair entry(chunk_of(read->buffer, read->args[0]).lane, read);
        if (std::ranges::count(group.reads, entry) == 0) group.reads.push_back(entry);
      }
      versions_.pass(s);
    }
    versions_ = {};
    for (const Stmt& s : code) {
      done_.clear();
      const Stmt rewritten =
          as<AsyncCopy>(s) != nullptr ? s : map_operands(s, [this](const Expr& e) { return rewrite(e); });
      code_.push_back(rewritten);
      versions_.pass(s);
    }
    return std::move(code_);
  }

 private:
  Group& group_of(const Expr& read) {
    const Chunk chunk = chunk_of(read->buffer, read->args[0]);
    Group& group = groups_[{read->buffer.get(), chunk.start.get(), versions_.of(read)}];
    if (group.reads.empty()) group.chunk = chunk;
    return group;
  }

  Expr rewrite(const Expr& e) {
    if (!e->reads_memory) return e;
    if (const auto found = done_.find(e); found != done_.end()) return found->second;
    Expr result;
    if (e->op == Op::Load && e->buffer->space != local) {
      Group& group = group_of(e);
      if (!group.values.contains(e)) fetch(group, e);
      result = group.values.at(e);
    } else {
      Exprs args = e->args;
      for (Expr& arg : args) arg = rewrite(arg);
      result = join_registers(with_args(e, std::move(args)));
    }
    return done_[e] = result;
  }

  /// Loads the widest vector around `read` that its neighbours justify.
  void fetch(Group& group, const Expr& read) {
    const Buffer& buffer = read->buffer;
    const int own_lane = std::ranges::find(group.reads, read, &std::pair<int, Expr>::second)->first;
    const auto lanes_around = [&](const auto& counts, int widest) {
      uint32_t used = 0;
      for (const auto& [lane, other] : group.reads)
        used |= !group.values.contains(other) && counts(other) ? 1U << lane : 0;
      for (const Lanes lanes : cover(used, group.chunk.lanes, widest)) {
        if ((lanes.mask() >> own_lane & 1) != 0) return lanes;
      }
      return Lanes{own_lane};
    };
    const auto has_same_predicate = [&](const Expr& other) {
      return other->predicate() == read->predicate();
    };
    const Lanes uniform = lanes_around(has_same_predicate, widest_cover(buffer));
    const Lanes ragged = lanes_around(has_known_predicate, 1);
    if (has_known_predicate(read) && ragged.count > uniform.count) return fetch_ragged(group, read, ragged);

    const Expr start = rewrite(group.chunk.start + uniform.first), predicate = rewrite(read->predicate());
    const Expr vector = name_value_of(buffer, load(buffer, {start}, predicate, uniform.count), code_);
    for (const auto& [lane, other] : group.reads) {
      if ((uniform.mask() >> lane & 1) != 0 && has_same_predicate(other))
        group.values.emplace(other, extract(vector, lane - uniform.first));
    }
  }

  /// At the end of an array the lanes have predicates of their own: a vector if all hold, and scalars
  /// otherwise.
  void fetch_ragged(Group& group, const Expr& read, Lanes lanes) {
    const Buffer& buffer = read->buffer;
    const Expr start = rewrite(group.chunk.start + lanes.first);
    const Buffer held = make_buffer(
        {.name = buffer->tensor + "_lanes", .dtype = buffer->dtype, .shape = {lanes.count}, .space = local});
    Exprs reads(lanes.count), scalars;
    for (const auto& [lane, other] : group.reads) {
      if ((lanes.mask() >> lane & 1) == 0 || group.values.contains(other) || !has_known_predicate(other))
        continue;
      if (Expr& chosen = reads[lane - lanes.first]; chosen != read) chosen = other;
    }
    Expr all = boolean(true);
    for (const Expr& other : reads) {
      all = all && other->predicate();
      scalars.push_back(load(buffer, {start + std::ssize(scalars)}, other->predicate()));
    }
    code_.push_back(branch(all, make(Store{held, {0}, load(buffer, {start}, boolean(true), lanes.count)}),
                           make(Store{held, {0}, pack(scalars)})));
    const Expr vector = name_value_of(buffer, load(held, {0}, boolean(true), lanes.count), code_);
    for (int lane = 0; lane < lanes.count; ++lane) group.values.emplace(reads[lane], extract(vector, lane));
  }

  Versions versions_;
  std::map<std::tuple<const BufferNode*, const ExprNode*, int64_t>, Group> groups_;
  Substitution done_;  // within one statement
  Stmts code_;
};

}  // namespace

Stmts combine_loads(const Stmts& code) { return LoadCombiner().run(code); }

}  // namespace lanewise::codegen
