// view: puts a source behind a server.
#include <spawn.h>
#include <sys/wait.h>

#include <fstream>
#include <iostream>
#include <mutex>

#include "../commands.hpp"
#include "../installation.hpp"
#include "../terminal.hpp"
#include "answers.hpp"

namespace volstream::view {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr Clock::duration kLivePoll = 10ms;
constexpr Clock::duration kEndedPoll = 100ms;
// A page that hears nothing for three of these says so.
constexpr Clock::duration kHeartbeat = 1s;

// Takes turns at the source, and so at HDF5, for the server's threads.
class Viewer {
 public:
  Viewer(const std::string& path, const Deadline& deadline) : name_(path), source_(path, deadline) {}

  Answer ask(Answer (*question)(const Moment&, const Query&), const Query& query) {
    const std::scoped_lock turn(mutex_);
    const h5::Quiet quiet;
    if (query.number("run").value_or(source_.status().run) != source_.status().run)
      fail(Fault::kForeign, "'", name_, "' has been made anew");
    try {
      return question(source_.open(query.number("step")), query);
    } catch (...) {
      source_.close();
      throw;
    }
  }

  // Only the newest status is ever sent, so a page has no backlog of steps.
  void tell_page(const Site::Send& send) {
    count_page(1);
    std::string told;
    Deadline heartbeat = Deadline::now();
    for (;;) {
      const auto [event, pause] = look();
      if (event != told || heartbeat.passed()) {
        if (!send(event)) break;
        told = event;
        heartbeat = Deadline::at(Clock::now() + kHeartbeat);
      }
      std::this_thread::sleep_for(pause);
    }
    count_page(-1);
  }

 private:
  void count_page(int change) {
    const std::scoped_lock turn(mutex_);
    pages_ += change;
    if (pages_ == 0) source_.rest();
  }

  // The status, and how long to leave the source to others before the next look.
  std::pair<std::string, Clock::duration> look() {
    const std::scoped_lock turn(mutex_);
    const h5::Quiet quiet;
    const auto began = Clock::now();
    std::string problem;
    try {
      source_.poll();
    } catch (const std::exception& error) {
      problem = error.what();
      source_.rest();
    }
    const bool is_live = problem.empty() && source_.status().state == store::WriterState::kLive;
    return {status_event(name_, source_.status(), problem),
            std::clamp(2 * (Clock::now() - began), is_live ? kLivePoll : kEndedPoll, kHeartbeat)};
  }

  const std::string name_;
  std::mutex mutex_;
  Source source_;
  int pages_ = 0;
};

// Other users can read a command line, so the browser is given a private file that leads on to the address.
// Returns that file's path.
std::string open_in_browser(const std::string& url) {
  std::string path = fs::temp_directory_path() / "h5stream-view-XXXXXX.html";
  if (!Fd(::mkstemps(path.data(), 5))) fail_system(errno, "cannot create '", path, "'");
  std::ofstream(path) << R"(<!doctype html><meta http-equiv="refresh" content="0;url=)" << url << "\">\n";
  std::string program = "xdg-open";
  const std::array<char*, 3> arguments{program.data(), path.data(), nullptr};
  pid_t child = 0;
  if (::posix_spawnp(&child, arguments[0], nullptr, nullptr, arguments.data(), environ) == 0) {
    std::thread([child] { ::waitpid(child, nullptr, 0); }).detach();
    return path;
  }
  std::cerr << "h5stream: there is no xdg-open to start a browser with; open that address yourself\n";
  fs::remove(path);
  return {};
}

}  // namespace
}  // namespace volstream::view

namespace volstream::cli {

int view_stream(const std::string& path, std::uint16_t port, double wait_seconds, bool opens_browser) {
  using namespace view;
  if (!fs::exists(page_folder() / "index.html")) {
    fail(Fault::kNotFound, "the viewer's page is not in '", page_folder().string(),
         "'; build vol-stream again with -DVOL_STREAM_VIEWER=ON");
  }
  Viewer viewer(path, Deadline::after_ms(std::uint64_t(1000 * wait_seconds)));
  std::string lead;
  std::once_flag page_came;
  Site site{.page_folder = page_folder(), .failure = failure};
  site.events = [&](const Site::Send& send) {
    std::call_once(page_came, [&] { ::unlink(lead.c_str()); });
    viewer.tell_page(send);
  };
  for (const auto& [name, question] :
       {std::pair("outline", &outline), std::pair("image", &image), std::pair("line", &line),
        std::pair("table", &table), std::pair("meta", &grove_meta), std::pair("attr", &grove_attr),
        std::pair("data", &grove_data), std::pair("paths", &grove_paths)}) {
    site.answers[name] = [&viewer, question](const Query& query) { return viewer.ask(question, query); };
  }
  view::serve(site, port, [&](const std::string& url) {
    std::cout << url << std::endl;  // NOLINT(performance-avoid-endl)
    std::cerr << "showing '" << printable(path) << "' at that address until Ctrl-C\n";
    if (opens_browser) lead = open_in_browser(url);
  });
  return kSuccess;
}

}  // namespace volstream::cli
