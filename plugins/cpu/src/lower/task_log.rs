//! The option `log_tasks`, which shows how evenly each kernel keeps the threads busy.

use tenon_plugin_api::abi::Level;

use super::Builder;
use crate::tensor::Tensor;

impl Builder {
    /// Logs each kernel's name and the work of each of its tasks.
    pub fn log_tasks(&self) {
        for step in self.steps() {
            let tasks = step.kernel.tasks();
            let read = step.reads.first().filter(|it| !self.is_constant(it));
            let moved = step.writes.iter().chain(read).map(Tensor::elements).max().unwrap_or(0);
            let work = |task| step.kernel.work(task).unwrap_or(moved.div_ceil(tasks));
            let list = Vec::from_iter((0..tasks).map(work));
            self.machine
                .host
                .log(Level::INFO, &format!("tasks of {}: {list:?}", step.kernel.name()));
        }
    }
}
