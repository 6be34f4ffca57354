#include "rendezvous.hpp"

#include <chrono>
#include <fstream>
#include <thread>

namespace bench {

void announce(const std::filesystem::path& path, const std::string& line) {
  const std::filesystem::path draft = path.string() + ".draft";
  std::ofstream(draft) << line;
  std::filesystem::rename(draft, path);
}

std::string await(const std::filesystem::path& path) {
  while (!std::filesystem::exists(path)) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  std::ifstream file(path);
  std::string line;
  std::getline(file, line);
  return line;
}

}  // namespace bench
