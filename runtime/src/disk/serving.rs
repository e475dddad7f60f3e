//! Answers as the core's `Responder`s, through which a driver serves its peers' fetches.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use penstock_core::{Outline, Responder, Responders};

use super::answer::{Answer, Disk};
use crate::Cause;
use crate::log::{FetchRequest, FileRange};

/// The disk as one of the node's drivers uses it.
pub(crate) struct Serving {
    disk: Arc<Disk>,
    news: Arc<News>,
}

/// Notes that it was an answer that woke the driver, so that other traffic costs the fetches nothing.
struct News {
    changed: AtomicBool,
    driver: Waker,
}

impl Wake for News {
    fn wake(self: Arc<Self>) {
        self.changed.store(true, Ordering::Release);
        self.driver.wake_by_ref();
    }
}

impl Serving {
    pub(crate) fn new(disk: Arc<Disk>, driver: Waker) -> Self {
        Self { disk, news: Arc::new(News { changed: false.into(), driver }) }
    }
}

impl Responders for Serving {
    fn respond(&mut self, log: &str) -> Box<dyn Responder> {
        let answer = Answer::new(self.disk.clone(), log);
        Box::new(ForDriver { answer, news: self.news.clone().into() })
    }

    fn take_changed(&mut self) -> bool {
        self.news.changed.swap(false, Ordering::AcqRel)
    }
}

struct ForDriver {
    answer: Answer,
    news: Waker,
}

impl Responder for ForDriver {
    fn poll_plan(&mut self, request: &FetchRequest) -> Poll<Result<Outline, Cause>> {
        self.answer.poll_plan(&mut Context::from_waker(&self.news), request)
    }

    fn remaining(&self) -> u64 {
        self.answer.remaining()
    }

    fn poll_piece(&mut self, len_max: usize) -> Poll<FileRange> {
        self.answer.poll_piece(&mut Context::from_waker(&self.news), len_max)
    }
}
