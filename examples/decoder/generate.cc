// Continues the tokens that are its arguments, taking the likeliest each time. generate.py prints the ids of a text.
#include <algorithm>
#include <chrono>
#include <fstream>
#include <iostream>
#include <string>
#include <vector>

#include "decoder.h"

int main(int argc, char** argv) {
  const int32_t kTokens = 40;
  std::vector<std::string> pieces;
  std::ifstream file("build/pieces", std::ios::binary);
  for (std::string piece; std::getline(file, piece, '\0');) pieces.push_back(piece);
  std::vector<int32_t> ids;
  for (int i = 1; i < argc; ++i) ids.push_back(std::stoi(argv[i]));

  std::vector<char> state(DECODER_STATE_BYTES), workspace(DECODER_WORKSPACE_BYTES);
  std::vector<float> logits(DECODER_STEP_FETCH_LOGITS_COUNT);
  decoder_reset(state.data());
  const int32_t length = static_cast<int32_t>(ids.size());
  if (decoder_run_prompt(ids.data(), length, logits.data(), state.data(), workspace.data())) {
    std::cerr << "give from 1 to " << DECODER_PROMPT_FEED_IDS_COUNT << " token ids\n";
    return 1;
  }
  const auto start = std::chrono::steady_clock::now();
  for (int32_t position = length; position < length + kTokens; ++position) {
    const int32_t token = static_cast<int32_t>(std::max_element(logits.begin(), logits.end()) - logits.begin());
    if (static_cast<size_t>(token) < pieces.size()) std::cout << pieces[token] << std::flush;
    decoder_run_step(&position, &token, logits.data(), state.data(), workspace.data());
  }
  const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
  std::cout << "\n";
  std::cerr << kTokens / seconds.count() << " tokens a second\n";
}
