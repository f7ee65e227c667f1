//! A queue whose thread starts on its work only once it is waited for, or after a long pause.

use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::Duration;

use tenon_plugin_api::Result;

const PAUSE: Duration = Duration::from_secs(5);

type Job = Box<dyn FnOnce() -> Result<()> + Send>;

enum Message {
    Work(Job),
    Wait(Sender<Result<()>>),
}

pub struct Stream(Sender<Message>);

impl Stream {
    pub fn new() -> Self {
        let (sender, messages) = channel();
        std::thread::spawn(move || {
            let (mut jobs, mut outcome) = (Vec::<Job>::new(), Ok(()));
            loop {
                let waiter = match messages.recv_timeout(PAUSE) {
                    Ok(Message::Work(job)) => {
                        jobs.push(job);
                        continue;
                    }
                    Ok(Message::Wait(waiter)) => Some(waiter),
                    Err(RecvTimeoutError::Timeout) => None,
                    Err(RecvTimeoutError::Disconnected) => return,
                };
                outcome = outcome.and(jobs.drain(..).try_for_each(|job| job()));
                if let Some(waiter) = waiter {
                    _ = waiter.send(std::mem::replace(&mut outcome, Ok(())));
                }
            }
        });
        Self(sender)
    }

    pub fn queue(&self, job: impl FnOnce() -> Result<()> + Send + 'static) -> Result<()> {
        self.0
            .send(Message::Work(Box::new(job)))
            .map_err(|_| tenon_plugin_api::error!("the stream has ended"))
    }

    pub fn wait(&self) -> Result<()> {
        let (waiter, outcome) = channel();
        _ = self.0.send(Message::Wait(waiter));
        outcome.recv()?
    }
}
