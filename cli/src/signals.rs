//! Ctrl-C and SIGTERM. The first asks the command to wind down, and the second ends the process.

use std::time::Duration;

use futures::FutureExt;
use rowcall_common::{Code, Result};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::Exit;

const SIGXFSZ: i32 = 25;
/// `timeout` signals its child and then the child's group, which is one request, not two.
const ECHO: Duration = Duration::from_millis(100);

/// The token is cancelled by the first signal.
pub fn listen() -> Result<CancellationToken> {
    let open = |kind| signal(kind).map_err(|error| Code::Internal.error(format!("cannot handle signals: {error}")));
    let mut signals = [open(SignalKind::interrupt())?, open(SignalKind::terminate())?];
    // Handled, it makes a write past a limit on file sizes fail, as on a full disk, instead of ending the process.
    drop(open(SignalKind::from_raw(SIGXFSZ))?);
    let stop = CancellationToken::new();
    let stopping = stop.clone();
    tokio::spawn(async move {
        next(&mut signals).await;
        stopping.cancel();
        tokio::time::sleep(ECHO).await;
        while next(&mut signals).now_or_never().is_some() {}
        next(&mut signals).await;
        Exit::Trouble.now()
    });
    Ok(stop)
}

async fn next([interrupt, terminate]: &mut [Signal; 2]) {
    tokio::select! {
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
}
