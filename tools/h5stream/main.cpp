#include <CLI/CLI.hpp>
#include <iostream>

#include "base/paths.hpp"
#include "commands.hpp"
#include "hdf5/handle.hpp"
#include "net/protocol.hpp"
#include "terminal.hpp"

namespace volstream::cli {
namespace {

constexpr const char* kExitStatuses =
    "Exit status: 0 success, 1 failure, 2 bad usage, 3 damaged file or history, 4 the file is being "
    "written,\n"
    "5 the stream that `tail` followed broke off. `run` returns its program's.";

int exit_status(const Error& error) {
  if (error.fault() == Fault::kArgument) return kUsage;
  if (error.fault() == Fault::kDamaged || error.fault() == Fault::kForeign) return kDamaged;
  return error.error_number() == EBUSY || error.error_number() == EAGAIN ? kBusy : kFailure;
}

// People need the message for errno, but not its number.
std::string for_people(const Error& error) {
  const std::string_view text = error.what();
  if (error.error_number() == 0) return printable(text);
  return printable(text.substr(0, text.find(", errno = "))) + ": " +
         std::generic_category().message(error.error_number());
}

int dispatch(int argc, char** argv, const std::string& connector) {
  CLI::App app("Runs programs under vol-stream, and looks after the streams that they write.", "h5stream");
  app.set_version_flag("--version", "h5stream " VOL_STREAM_VERSION);
  app.footer(kExitStatuses);
  app.require_subcommand(1);

  int status = kSuccess;
  std::string file;
  bool json = false;
  std::optional<std::uint64_t> step;
  const auto command = [&](const char* name, const char* description, auto body) {
    CLI::App* added = app.add_subcommand(name, description);
    added->add_option("FILE", file, "The stream's HDF5 file, or to read it a relay's address")->required();
    added->callback([&, body] { status = body(net::Address::is_one(file) ? file : real_path(file)); });
    return added;
  };

  std::vector<std::string> program;
  std::optional<std::string> step_on;
  CLI::App* run_command = app.add_subcommand(
      "run", "Run an unmodified program under the connector; recover its files if it dies");
  run_command
      ->add_option("--step-on", step_on,
                   "Where a step ends: flush (default), extend, write:/PATH, create:GLOB, close or off; join "
                   "with commas")
      ->type_name("RULE");
  run_command->prefix_command()->usage("h5stream run [--step-on RULE] -- PROGRAM [ARGUMENT...]");
  run_command->callback([&] {
    program = run_command->remaining();
    if (!program.empty() && program.front() == "--") program.erase(program.begin());
    if (program.empty()) throw CLI::RequiredError("PROGRAM");
    if (program.front().starts_with('-')) throw CLI::ExtrasError({program.front()});
    status = run(program, step_on);
  });

  command("list", "List the steps that are kept", [&](const std::string& path) {
    return list(path, json);
  })->add_flag("--json", json, "Print a JSON array");
  command("schema", "List the paths, types and shapes of the newest step", [&](const std::string& path) {
    return schema(path, json);
  })->add_flag("--json", json, "Print a JSON array");

  std::optional<std::uint64_t> max_steps;
  double wait_seconds = 10;
  CLI::App* tail_command =
      command("tail", "Print steps as they commit, until the writer ends",
              [&](const std::string& path) { return tail(path, max_steps, step, wait_seconds, json); });
  tail_command->add_option("--max-steps", max_steps, "Stop after this many")->check(CLI::NonNegativeNumber);
  tail_command->add_option("--from-step", step, "Start at this step, not at the next")
      ->check(CLI::NonNegativeNumber);
  tail_command->add_option("--wait", wait_seconds, "Seconds to wait for the stream to appear")
      ->check(CLI::Range(0.0, 1e9))
      ->capture_default_str();
  tail_command->add_flag("--json", json, "Print a JSON object on each line");

  std::uint16_t port = 0;
  bool no_browser = false;
  CLI::App* view_command =
      command("view", "Show the stream in a browser, live or at any step", [&](const std::string& path) {
        const bool has_screen =
            !(environment_variable("DISPLAY") + environment_variable("WAYLAND_DISPLAY")).empty();
        return view_stream(path, port, wait_seconds, has_screen && !no_browser);
      });
  view_command->add_option("--port", port, "The port on loopback; by default any free one");
  view_command->add_flag("--no-browser", no_browser, "Only print the page's address");
  view_command->add_option("--wait", wait_seconds, "Seconds to wait for the stream to appear")
      ->check(CLI::Range(0.0, 1e9))
      ->capture_default_str();

  std::string out;
  bool all = false;
  bool force = false;
  CLI::App* export_command =
      command("export", "Write one step, by default the newest, as a plain HDF5 file",
              [&](const std::string& path) { return export_steps(path, real_path(out), step, all, force); });
  export_command->add_option("OUT", out, "The file to create")->required();
  export_command->add_option("--step", step, "The step to export")
      ->check(CLI::NonNegativeNumber)
      ->excludes(export_command->add_flag("--all", all, "Export every step, each under /step/<n>/"));
  export_command->add_flag("--force", force, "Replace OUT if it exists");

  command("verify", "Check every checksum of the file and its history", verify);

  bool dry_run = false;
  command("recover", "Bring a file whose writer died to its last committed step",
          [&](const std::string& path) { return recover(path, dry_run); })
      ->add_flag("--dry-run", dry_run, "Say what would be kept and dropped, and change nothing");

  std::uint64_t keep = 0;
  command("prune", "Free the history before the newest steps; the file itself loses nothing",
          [&](const std::string& path) { return prune(path, keep); })
      ->add_option("--keep", keep, "How many steps to keep")
      ->required()
      ->check(CLI::PositiveNumber);

  command("revert", "Add a step that restores an earlier one",
          [&](const std::string& path) { return revert(path, step.value_or(0)); })
      ->add_option("--step", step, "The step to restore")
      ->required()
      ->check(CLI::NonNegativeNumber);

  relay::Settings relay;
  std::string listen;
  std::optional<std::string> token_file;
  CLI::App* serve_command =
      app.add_subcommand("serve", "Relay the live and finished streams under a folder to other hosts");
  serve_command->add_option("DIR", file, "The folder")->required();
  serve_command
      ->add_option(
          "--listen", listen,
          concat("[tcp|tls|ofi+PROVIDER://]HOST:PORT; by default loopback, port ", net::kDefaultPort))
      ->type_name("ADDRESS");
  serve_command
      ->add_option("--token-file", token_file,
                   "The token that clients need, made if missing; by default this user's own")
      ->type_name("FILE");
  serve_command->add_option("--max-clients", relay.max_clients, "Connections beyond these are refused")
      ->check(CLI::Range(1, 1 << 20))
      ->capture_default_str();
  serve_command
      ->add_option("--client-memory", relay.client_memory_bytes, "The most that one client may take here")
      ->transform(CLI::AsSizeValue(false))
      ->check(CLI::Range(std::uint64_t{64} << 20U, UINT64_MAX))
      ->default_str("4G");
  serve_command->callback([&] {
    relay.listen = net::Address::to_listen_on(listen);
    if (!relay.listen.port) relay.listen.port = net::kDefaultPort;
    status = serve(file, relay, token_file);
  });

  std::optional<std::string> python;
  app.add_subcommand("doctor", "Check that libhdf5, h5py, the plugin and the filters fit together")
      ->callback([&] { status = doctor(python, connector); })
      ->add_option("--python", python, "The Python to check; by default python3 on PATH")
      ->type_name("PROGRAM")
      ->take_last();

  CLI::App* relay_command = app.add_subcommand("relay")->group("");
  relay_command->add_option("ADDRESS", listen)->required();
  relay_command->add_option("SOCKET", file)->required();
  relay_command->callback([&] { status = relay_for_writers(listen, file); });

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? kSuccess : kUsage;
  }
  if (!std::cout.flush()) fail(Fault::kSystem, "cannot write to standard output");
  return status;
}

}  // namespace
}  // namespace volstream::cli

int main(int argc, char** argv) try {
  const std::string connector = volstream::environment_variable("HDF5_VOL_CONNECTOR");
  // This program reads files through the store itself, whatever connector its caller uses.
  ::unsetenv("HDF5_VOL_CONNECTOR");  // NOLINT(concurrency-mt-unsafe)
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  std::ios::sync_with_stdio(false);
  return volstream::cli::dispatch(argc, argv, connector);
} catch (const volstream::Error& error) {
  std::cout.flush();
  std::cerr << "h5stream: " << volstream::cli::for_people(error) << '\n';
  return volstream::cli::exit_status(error);
} catch (const std::exception& error) {
  std::cerr << "h5stream: " << volstream::cli::printable(error.what()) << '\n';
  return volstream::cli::kFailure;
}
