//! Terminates the engine when a write to one of its data files fails.
//!
//! Unlike a ClickHouse server, libchdb ignores such a failure (`WriteBufferFromFileDescriptor::nextImpl`). On a full
//! disk it would acknowledge an insert whose files are truncated, and let a truncated merge replace valid parts.
//! Exiting is safe: a part is committed only once it is complete, and the next start removes incomplete parts.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::path::Path;

pub(crate) const WRITE_FAILURE_MESSAGE: &str = "ClickHouse cannot write to disk, and exited to prevent data corruption";

/// Routes the `write` calls of the library, which must be loaded and not yet running, through `write_or_exit`.
pub(crate) fn install_write_guard(library_path: &Path) -> plthook::Result<()> {
    let object = plthook::ObjectFile::open_file(library_path)?;
    // SAFETY: `write_or_exit` has the signature of `write`, and no thread of the library runs yet.
    unsafe { object.replace("write", write_or_exit as *const c_void) }?.discard();
    Ok(())
}

/// Calls `write`, and exits the process if that fails on a data file for any reason but an interrupt.
unsafe extern "C" fn write_or_exit(descriptor: c_int, buffer: *const c_void, length: usize) -> isize {
    // SAFETY: these are the caller's arguments to `write`, unchanged.
    let bytes_written = unsafe { libc::write(descriptor, buffer, length) };
    if bytes_written < 0 {
        let error = io::Error::last_os_error();
        if error.kind() != ErrorKind::Interrupted && is_data_file(descriptor) {
            let message = format!("{WRITE_FAILURE_MESSAGE}: {error}\n");
            // SAFETY: the pointer and length are the message's. `_exit` runs no handler that could write more.
            unsafe {
                libc::write(libc::STDERR_FILENO, message.as_ptr().cast(), message.len());
                libc::_exit(libc::EXIT_FAILURE);
            }
        }
    }
    bytes_written
}

/// False for pipes, sockets and the log, which is the only file that the engine opens with `O_APPEND`.
/// On an open descriptor neither call fails, so the caller's `errno` is preserved.
fn is_data_file(descriptor: c_int) -> bool {
    let mut status = MaybeUninit::<libc::stat>::uninit();
    // SAFETY: `status` is read only after `fstat` has filled it.
    unsafe {
        libc::fstat(descriptor, status.as_mut_ptr()) == 0
            && status.assume_init().st_mode & libc::S_IFMT == libc::S_IFREG
            && libc::fcntl(descriptor, libc::F_GETFL) & libc::O_APPEND == 0
    }
}
