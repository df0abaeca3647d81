//! The entry point of the engine process: loads ClickHouse and serves until the last client has exited.
//!
//! Standard input is the locked `engine.lock`. The process writes the endpoint file itself, so it does not depend on
//! its parent. It then writes a line to standard output to signal readiness. Errors go to standard error.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, OsStr, OsString, c_char, c_int, c_void};
use std::fs::File;
use std::io::{self, BufRead, BufReader, PipeReader, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use libloading::Library;
use rlimit::Resource;

use crate::config::render_server_config;
use crate::data_directory::DataDirectory;
use crate::endpoint::Endpoint;
use crate::scratch::remove_orphaned_directories;
use crate::write_guard::install_write_guard;

/// The first command-line argument that makes the program call [`run_child`].
pub const CHILD_COMMAND: &str = "__engine";

/// Every acknowledged insert is on disk, so terminating an engine after this timeout loses nothing.
pub(crate) const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(20);
const SCRATCH_CLEANUP_INTERVAL: Duration = Duration::from_secs(1);

/// Starts the HTTP listener, prints its port, and blocks until the lifecycle thread closes standard input.
const SERVER_SCRIPT: &str = "SYSTEM START LISTEN HTTP; \
    INSERT INTO FUNCTION file(1, TSV) SELECT getServerPort('http_port'); \
    SELECT count() FROM file(stdin, LineAsString)";

type BoxError = Box<dyn std::error::Error>;

/// Runs the engine. Call it with the arguments after [`CHILD_COMMAND`], before any thread has been started.
pub fn run_child(mut args: impl Iterator<Item = OsString>) -> ExitCode {
    let result = match (args.next(), args.next()) {
        (Some(library_path), Some(data_path)) => {
            let max_memory_bytes = args.next().and_then(|bytes| bytes.to_str()?.parse().ok());
            run_engine(Path::new(&library_path), Path::new(&data_path), max_memory_bytes)
        }
        _ => Err(format!("{CHILD_COMMAND} is an internal command of meterbook").into()),
    };
    result.inspect_err(|error| eprintln!("{error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run_engine(library_path: &Path, data_path: &Path, max_memory_bytes: Option<u64>) -> Result<(), BoxError> {
    block_termination_signals();
    // A query opens a file per column of each part, which soon exceeds the usual soft limit of 1,024.
    let _ = Resource::NOFILE.get().and_then(|(_, hard)| Resource::NOFILE.set(hard.min(1 << 20), hard));
    let data_directory = DataDirectory::open_or_create(data_path)?;
    // Hold `engine.lock` until the process exits, as the library may access the data directory until then.
    std::mem::forget(io::stdin().as_fd().try_clone_to_owned()?);
    let secret = hex::encode(rand::random::<[u8; 32]>());
    let config = render_server_config(&data_directory, &secret, max_memory_bytes);
    data_directory.write_private_file(&data_directory.config_path(), &config)?;
    spawn_lifecycle_thread(data_directory.clone(), secret)?;
    spawn_cleanup_thread(data_directory.clone());
    let arguments = [
        CString::new("clickhouse")?,
        format_option("path", data_directory.clickhouse_path().as_os_str())?,
        format_option("config-file", data_directory.config_path().as_os_str())?,
        // ClickHouse ignores the log level in the configuration file.
        format_option("log-level", "warning".as_ref())?,
        // The default aborts an export whose reader pauses for 30 s. It cannot be set per query.
        format_option("http_send_timeout", "900".as_ref())?,
        format_option("query", SERVER_SCRIPT.as_ref())?,
    ];
    let result = run_clickhouse(library_path, &arguments);
    remove_orphaned_directories(&data_directory);
    result
}

/// Replaces standard input and output with pipes to a new thread. The thread publishes the endpoint once ClickHouse
/// listens, and shuts ClickHouse down once no client is registered.
fn spawn_lifecycle_thread(data_directory: DataDirectory, secret: String) -> io::Result<()> {
    let mut parent_pipe = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let ((stdin_reader, stdin_writer), (stdout_reader, stdout_writer)) = (io::pipe()?, io::pipe()?);
    replace_descriptor(libc::STDIN_FILENO, stdin_reader.into())?;
    replace_descriptor(libc::STDOUT_FILENO, stdout_writer.into())?;
    thread::spawn(move || {
        let result = publish_endpoint(&data_directory, secret, &stdout_reader).and_then(|()| {
            // The parent may have exited while other clients remain.
            let _ = writeln!(parent_pipe, "ready");
            // New clients stay blocked until this process exits.
            std::mem::forget(data_directory.wait_until_no_clients()?);
            Ok(())
        });
        if let Err(error) = result {
            let _ = writeln!(io::stderr(), "{error}");
        }
        data_directory.remove_endpoint();
        drop(stdin_writer);
        thread::sleep(SHUTDOWN_TIMEOUT);
        // SAFETY: `_exit` has no preconditions. Unlike `exit`, it runs no destructor that could block.
        unsafe { libc::_exit(1) }
    });
    Ok(())
}

/// Reads the HTTP port from ClickHouse's `stdout`, and writes the endpoint file.
fn publish_endpoint(data_directory: &DataDirectory, secret: String, stdout: &PipeReader) -> Result<(), BoxError> {
    let port = BufReader::new(stdout).lines().map_while(Result::ok).find_map(|line| line.parse::<u16>().ok());
    let url = format!("http://127.0.0.1:{}", port.ok_or("ClickHouse did not report its HTTP port")?);
    Ok(data_directory.write_endpoint(&Endpoint { url, secret }, std::process::id())?)
}

fn spawn_cleanup_thread(data_directory: DataDirectory) {
    thread::spawn(move || {
        loop {
            remove_orphaned_directories(&data_directory);
            thread::sleep(SCRATCH_CLEANUP_INTERVAL);
        }
    });
}

fn replace_descriptor(target: RawFd, source: OwnedFd) -> io::Result<()> {
    // SAFETY: `source` is open, and `target` is a standard stream, which no Rust value owns.
    if unsafe { libc::dup2(source.as_raw_fd(), target) } < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

fn format_option(name: &str, value: &OsStr) -> Result<CString, BoxError> {
    Ok(CString::new([b"--", name.as_bytes(), b"=", value.as_bytes()].concat())?)
}

/// Loads libchdb, installs the write guard, and runs ClickHouse's command line with `arguments` until it returns.
fn run_clickhouse(library_path: &Path, arguments: &[CString]) -> Result<(), BoxError> {
    type QueryCmdlineFn = unsafe extern "C" fn(c_int, *const *const c_char) -> *mut c_void;
    type ResultErrorFn = unsafe extern "C" fn(*mut c_void) -> *const c_char;

    let format_load_error = |error: libloading::Error| {
        let cause = std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string);
        format!("cannot load {} as libchdb: {cause}", library_path.display())
    };
    let argc = c_int::try_from(arguments.len())?;
    let argv: Vec<_> = arguments.iter().map(|argument| argument.as_ptr()).chain([std::ptr::null()]).collect();
    // SAFETY: the signatures are those of chdb.h. The arguments outlive the call, and neither the result nor the
    // library, whose threads may outlive the call, is ever freed.
    unsafe {
        let library = Box::leak(Box::new(Library::new(library_path.as_os_str()).map_err(format_load_error)?));
        let query_cmdline = library.get::<QueryCmdlineFn>(b"chdb_query_cmdline\0").map_err(format_load_error)?;
        let result_error = library.get::<ResultErrorFn>(b"chdb_result_error\0").map_err(format_load_error)?;
        install_write_guard(library_path)
            .map_err(|error| format!("cannot install the write guard in {}: {error}", library_path.display()))?;
        let result = query_cmdline(argc, argv.as_ptr());
        (!result.is_null()).ok_or("chdb_query_cmdline returned a null result")?;
        let message = result_error(result);
        if message.is_null() { Ok(()) } else { Err(CStr::from_ptr(message).to_string_lossy().into()) }
    }
}

/// A service manager signals every process of a service, and the engine has to outlive its parent's last insert.
/// Blocking a signal, unlike ignoring it, is unaffected by ClickHouse's handlers, and its threads inherit the mask.
/// With SIGXFSZ blocked, exceeding the file size limit fails the write as a full disk does, so the cause is reported.
/// SIGPIPE is blocked because standard error has no reader once the parent has exited.
fn block_termination_signals() {
    let mut signals = MaybeUninit::<libc::sigset_t>::uninit();
    // SAFETY: `sigemptyset` initialises the set before the other calls read it.
    unsafe {
        libc::sigemptyset(signals.as_mut_ptr());
        for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGXFSZ, libc::SIGPIPE] {
            libc::sigaddset(signals.as_mut_ptr(), signal);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, signals.as_ptr(), std::ptr::null_mut());
    }
}
