#include <algorithm>
#include <optional>

#include "codegen/analysis/straight_lines.h"
#include "codegen/analysis/vector_access.h"
#include "codegen/lower/memory/combine.h"
#include "ir/visit.h"

namespace lanewise::codegen {
namespace {

using namespace ir;

constexpr int narrowest_async_bytes = 4;

/// A scalar Store or AsyncCopy, and its place in the code.
struct Write {
  Store store;
  size_t position = 0;
  bool is_async = false;
};

struct Group {
  Chunk chunk;
  std::vector<std::optional<Write>> lanes;
};

class StoreCombiner {
 public:
  explicit StoreCombiner(Stmts code) : code_(std::move(code)) {
    for_each_stmt(block(code_), [&](const Stmt& s) { written_.insert(written_by(s)); });
  }

  Stmts run() {
    for (size_t n = 0; n < code_.size(); ++n) {
      const Stmt s = code_[n];
      for (const Expr& read : loads_in(s)) flush(read->buffer);
      match(
          s, [&](const Store& store) { add({store, n}); },
          [&](const AsyncCopy& copy) {
            add({{copy.buffer, copy.indices, copy.source, copy.predicate}, n, true});
          },
          [&](const Atomic& atomic) { flush(atomic.buffer); },
          [&](const If& ragged_load) { flush(written_by(ragged_load.then)); }, [](const auto&) {});
    }
    while (!pending_.empty()) flush(pending_.begin()->first);
    return statements(block(code_));
  }

 private:
  void add(const Write& write) {
    const Store& store = write.store;
    // Registers gain only from moves; and what an address reads might change before the vector is written.
    const bool is_computed =
        store.buffer->space == local && store.value->op != Op::Extract && store.value->op != Op::Const;
    const bool is_unstable =
        store.indices[0]->reads_memory || store.predicate->reads_memory ||
        (write.is_async && std::ranges::any_of(loads_in(store.value), [&](const Expr& read) {
           return read != store.value && written_.contains(read->buffer);
         }));
    if (store.value->type.lanes > 1 || is_computed || is_unstable) {
      flush(store.buffer);
      return emit(std::span(&write, 1));
    }
    const Chunk chunk = chunk_of(store.buffer, store.indices[0]);
    if (const auto& groups = pending_[store.buffer];
        groups.contains(chunk.start) && groups.at(chunk.start).lanes[chunk.lane]) {
      flush(store.buffer);
    }
    Group& group = pending_[store.buffer][chunk.start];
    group.chunk = chunk;
    group.lanes.resize(chunk.lanes);
    group.lanes[chunk.lane] = write;
  }

  void flush(const Buffer& buffer) {
    const auto groups = pending_.extract(buffer);
    if (groups.empty()) return;
    for (const auto& [start, group] : groups.mapped()) {
      uint32_t used = 0;
      for (size_t lane = 0; lane < group.lanes.size(); ++lane) used |= group.lanes[lane] ? 1U << lane : 0;
      for (const Lanes lanes : cover(used, group.chunk.lanes, 1)) {
        std::vector<Write> writes;
        for (int n = 0; n < lanes.count; ++n) writes.push_back(*group.lanes[lanes.first + n]);
        emit(writes);
      }
    }
  }

  static bool have_one_predicate(std::span<const Write> writes) {
    return std::ranges::all_of(
        writes, [&](const Write& write) { return write.store.predicate == writes[0].store.predicate; });
  }

  /// The one Load that reads what the copies do, if there is one.
  static Expr joint_source(std::span<const Write> writes) {
    const Expr& first = writes[0].store.value;
    const auto lanes = static_cast<int>(writes.size());
    for (int lane = 0; lane < lanes; ++lane) {
      if (!writes[lane].is_async ||
          writes[lane].store.value != load(first->buffer, {first->args[0] + lane}, first->predicate()))
        return {};
    }
    if (alignment_of(first->buffer, first->args[0]) < lanes * first->type.bytes() ||
        !have_one_predicate(writes))
      return {};
    return load(first->buffer, {first->args[0]}, first->predicate(), lanes);
  }

  void emit(std::span<const Write> writes) {
    const Store& first = writes[0].store;
    const bool is_async = std::ranges::any_of(writes, &Write::is_async);
    const Expr source = writes[0].is_async ? joint_source(writes) : Expr();
    if (source.defined()) {
      const bool is_wide = source->type.bytes() >= narrowest_async_bytes;
      return replace(writes, is_wide ? make(AsyncCopy{first.buffer, first.indices, source, first.predicate})
                                     : make(Store{first.buffer, first.indices, source, first.predicate}));
    }
    if (writes.size() == 1) return;
    if (is_async || (first.buffer->space == local && !have_one_predicate(writes))) {
      emit(writes.first(writes.size() / 2));
      return emit(writes.last(writes.size() / 2));
    }
    emit_stores(writes);
  }

  void emit_stores(std::span<const Write> writes) {
    Exprs values;
    Stmts scalars;
    Expr all = boolean(true);
    for (const auto& [store, position, is_async] : writes) {
      Stmts read_here;
      const Expr value =
          store.value->reads_memory ? name_value_of(store.buffer, store.value, read_here) : store.value;
      code_[position] = block(read_here);
      values.push_back(value);
      scalars.push_back(make(Store{store.buffer, store.indices, value, store.predicate}));
      all = all && store.predicate;
    }
    const Store& first = writes[0].store;
    Stmt& last = code_[std::ranges::max(writes, {}, &Write::position).position];
    last = block(
        {last, have_one_predicate(writes)
                   ? make(Store{first.buffer, first.indices, pack(values), all})
                   : branch(all, make(Store{first.buffer, first.indices, pack(values)}), block(scalars))});
  }

  void replace(std::span<const Write> writes, const Stmt& vector) {
    for (const Write& write : writes) code_[write.position] = block({});
    code_[std::ranges::max(writes, {}, &Write::position).position] = vector;
  }

  Stmts code_;
  std::unordered_set<Buffer> written_;
  std::unordered_map<Buffer, std::unordered_map<Expr, Group>> pending_;
};

}  // namespace

Stmts combine_stores(const Stmts& code) { return StoreCombiner(code).run(); }

}  // namespace lanewise::codegen
