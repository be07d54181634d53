#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ir/banks.h"
#include "ir/support/error.h"

// For a back end's table of architectures, whose rows each have a `name`.
namespace lanewise::targets {

template <class Row, size_t count>
const Row* find_row(const Row (&rows)[count], std::string_view name) {
  for (const Row& row : rows) {
    if (row.name == name) return &row;
  }
  return nullptr;
}

template <class Row, size_t count>
std::vector<std::string> row_names(const Row (&rows)[count]) {
  std::vector<std::string> names;
  for (const Row& row : rows) names.emplace_back(row.name);
  return names;
}

/// Each phase serves as many neighbouring lanes as fill the banks once.
inline BankModel consecutive_bank_model(int wave_size, int banks) {
  const std::array phases = {ir::consecutive_phases(wave_size, banks),
                             ir::consecutive_phases(wave_size, banks / 2),
                             ir::consecutive_phases(wave_size, banks / 4)};
  return {banks, phases, phases};
}

/// Throws BuildError, listing the `known` names, unless `name` is one of them.
inline void require_architecture(std::string_view backend, const std::string& name,
                                 const std::vector<std::string>& known) {
  std::string list;
  for (const std::string& candidate : known) {
    if (candidate == name) return;
    list += (list.empty() ? "" : ", ") + candidate;
  }
  throw BuildError("'" + name + "' is not a " + std::string(backend) +
                   " architecture that Lanewise knows: " + list);
}

}  // namespace lanewise::targets
