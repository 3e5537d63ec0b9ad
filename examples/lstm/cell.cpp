// Lays a model's weights out for the teams.
#include "cell.hpp"

#include <algorithm>

namespace lstm {

std::vector<UnitWeights> UnitWeights::of(const Model& model) {
  std::vector<UnitWeights> all(units);
  for (unsigned unit = 0; unit < units; ++unit) {
    for (unsigned gate = 0; gate < gates; ++gate) {
      const auto deal = [&](std::size_t layer, auto&... sections) {
        auto next = model.layers[layer][unit * gates + gate].begin();
        const auto fill = [&](auto& columns) {
          for (auto& column : columns) {
            for (unsigned part = 0; part < parts; ++part)
              for (float& weight : column[gate * parts + part].values) weight = *next++;
          }
        };
        (fill(sections), ...);
        all[unit].biases[layer][gate] = *next;
      };
      deal(0, all[unit].input, all[unit].first_recurrent);
      deal(1, all[unit].between, all[unit].second_recurrent);
    }
  }
  return all;
}

OutputWeights OutputWeights::of(const Model& model) {
  OutputWeights weights{};
  std::ranges::copy(model.output, weights.row.begin());
  return weights;
}

}  // namespace lstm
