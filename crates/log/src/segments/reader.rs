use std::path::PathBuf;

use ac_protocol::limits::MAX_PIECE_BYTES;

use super::{bases, file};
use crate::{Batch, LogError, Loss};

/// Reads a log, while it is written or afterwards. It holds no file between reads.
#[derive(Debug, Clone)]
pub struct Reader {
    dir: PathBuf,
}

impl Reader {
    pub fn new(dir: PathBuf) -> Self {
        Self { dir }
    }

    /// Like [`LogFile::read`](crate::LogFile::read). The writer must have reached `limit`.
    pub fn read(&self, offset: u64, limit: u64, budget: usize) -> Result<Batch, LogError> {
        let bases = bases(&self.dir).map_err(LogError::io(&self.dir))?;
        let (earlier, later) = bases.split_at(bases.partition_point(|&base| base <= offset));
        let limit = later.first().map_or(limit, |&next| next.min(limit));
        match earlier.last() {
            Some(&base) => file(&self.dir, base).read(offset, limit, budget),
            None => Ok(Batch::lost(Loss::Removed, limit)),
        }
    }

    /// How many line feeds came before an offset, if a file starts there.
    pub fn line_feeds_before(&self, offset: u64) -> Option<u64> {
        file(&self.dir, offset).line_feeds_before()
    }

    /// Finds the offset after the last valid record, for a log whose writer died.
    pub fn find_end(&self) -> Result<u64, LogError> {
        let Some(base) = bases(&self.dir).map_err(LogError::io(&self.dir))?.pop() else {
            return Ok(0);
        };
        let last = file(&self.dir, base);
        let limit = last.end();
        let mut offset = base;
        let mut end = base;
        while offset < limit {
            let batch = last.read(offset, limit, MAX_PIECE_BYTES)?;
            offset = batch.end;
            if batch.loss.is_none() {
                end = offset;
            }
        }
        Ok(end)
    }
}
