#include "codegen/report/operations.h"

#include <algorithm>

#include "ir/visit.h"

namespace lanewise::codegen::report {
namespace {

using namespace ir;

bool is_arithmetic(const Expr& e) {
  return is_lanewise(e->op) && e->op != Op::Cast && e->op != Op::Select && !is_index(e) &&
         e->dtype() != bool_;
}

/// A register, or else the whole buffer.
std::pair<uint64_t, int64_t> cell_of(const Buffer& buffer, const Expr& index, int lane) {
  return {buffer->serial, buffer->space == local ? *as_integer(index) + lane : 0};
}

}  // namespace

int64_t OperationCounter::version_of(const Expr& read) const {
  int64_t version = last_opaque_;
  for (int lane = 0; lane < read->type.lanes; ++lane) {
    if (const auto found = last_writes_.find(cell_of(read->buffer, read->args[0], lane));
        found != last_writes_.end())
      version = std::max(version, found->second);
  }
  return version;
}

int64_t OperationCounter::number_of(const Expr& e, Operations& added) {
  if (is_index(e) && !e->reads_memory) return 0;
  if (const auto found = in_statement_.find(e); found != in_statement_.end()) return found->second;
  std::vector<int64_t> key = {reinterpret_cast<intptr_t>(e.get()), e->op == Op::Load ? version_of(e) : 0};
  for (const Expr& arg : e->args) key.push_back(number_of(arg, added));
  const auto [entry, is_new] = numbers_.try_emplace(std::move(key), std::ssize(numbers_) + 1);
  if (is_new && is_arithmetic(e)) {
    const double count = e->type.lanes * (e->op == Op::Fma ? 2 : 1);
    added.all += count;
    added.in_f64 += e->dtype() == f64 ? count : 0;
  }
  return in_statement_[e] = entry->second;
}

void OperationCounter::note_writes(const Stmt& s) {
  if (const auto* store = as<Store>(s)) {
    for (int lane = 0; lane < store->value->type.lanes; ++lane)
      last_writes_[cell_of(store->buffer, store->indices[0], lane)] = statements_;
  } else if (as<Let>(s) == nullptr && as<Shuffle>(s) == nullptr) {
    last_opaque_ = statements_;
  }
}

Operations OperationCounter::count(const Stmt& s) {
  ++statements_;
  in_statement_ = {};
  Operations added;
  for (const Expr& operand : operands_of(s)) number_of(operand, added);
  note_writes(s);
  return added;
}

}  // namespace lanewise::codegen::report
