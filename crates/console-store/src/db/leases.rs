//! Which replica has each machine's connection. Only PostgreSQL has these tables.

use ac_protocol::{ErrorCode, Id};
use serde::{Deserialize, Serialize};

use super::{Db, id};
use crate::{Error, Result};

/// One connection's right to write for its machine.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    pub machine: Id,
    pub replica: Id,
    /// A later lease has a higher one.
    pub epoch: i64,
}

/// The connection that has a machine's lease.
pub struct Holder {
    pub replica: Id,
    pub journal: Id,
    /// The number of the credential with which it connected.
    pub credential: i64,
}

/// How other replicas reach one.
#[derive(Debug, Clone)]
pub struct Peer {
    pub address: String,
    /// Of its certificate.
    pub fingerprint: String,
}

impl Db<'_> {
    /// It stays the holder until the transaction ends.
    pub fn lease_holder(self, machine: &Id) -> Result<Option<Holder>> {
        let sql = "SELECT replica, journal, credential FROM leases WHERE machine = ? FOR UPDATE";
        self.first(sql, [machine.as_str()], |row| {
            Ok(Holder { replica: id(row, 0)?, journal: id(row, 1)?, credential: row.get(2)? })
        })
    }

    /// Takes a machine's lease, from whoever has it. It waits for that one's open transactions.
    pub fn take_lease(
        self,
        machine: Id,
        Holder { replica, journal, credential }: Holder,
    ) -> Result<Lease> {
        let sql = "INSERT INTO leases SELECT ?1, id, nextval('epochs'), ?3, ?4 FROM replicas WHERE id = ?2
            ON CONFLICT (machine) DO UPDATE SET replica = ?2, epoch = nextval('epochs'), journal = ?3, credential = ?4 RETURNING epoch";
        let epoch = self.first(
            sql,
            (machine.as_str(), replica.as_str(), journal.as_str(), credential),
            |row| row.get(0),
        )?;
        let epoch = epoch.ok_or_else(|| {
            Error::unavailable("this replica", "the others have taken it for dead")
        })?;
        Ok(Lease { machine, replica, epoch })
    }

    /// Does nothing to one that has been taken over.
    pub fn release_lease(self, lease: &Lease) -> Result<()> {
        self.execute(
            "DELETE FROM leases WHERE machine = ? AND replica = ? AND epoch = ?",
            key(lease),
        )
        .map(drop)
    }

    pub fn leases(self) -> Result<Vec<Lease>> {
        self.all("SELECT machine, replica, epoch FROM leases", [], |row| {
            Ok(Lease { machine: id(row, 0)?, replica: id(row, 1)?, epoch: row.get(2)? })
        })
    }

    pub fn peer(self, replica: &Id) -> Result<Option<Peer>> {
        self.first(
            "SELECT address, fingerprint FROM replicas WHERE id = ?",
            [replica.as_str()],
            |row| Ok(Peer { address: row.get(0)?, fingerprint: row.get(1)? }),
        )
    }

    /// Removes a replica with its leases.
    pub fn remove_replica(self, replica: &Id) -> Result<()> {
        self.execute("DELETE FROM replicas WHERE id = ?", [replica.as_str()]).map(drop)
    }

    /// The machines that have a request to be sent or answered.
    pub fn machines_with_open_requests(self) -> Result<Vec<Id>> {
        self.all("SELECT DISTINCT machine FROM requests WHERE NOT answered", [], |row| id(row, 0))
    }

    /// Fails unless a lease still holds, and keeps it from being taken until the transaction ends.
    pub(super) fn check_lease(self, lease: &Lease) -> Result<()> {
        let sql = "SELECT 1 FROM leases WHERE machine = ? AND replica = ? AND epoch = ? FOR SHARE";
        const LOST: &str = "this connection has lost the machine's lease";
        if self.count(sql, key(lease))? > 0 {
            Ok(())
        } else if self.count("SELECT 1 FROM leases WHERE machine = ?", [lease.machine.as_str()])?
            > 0
        {
            Err(Error::refused(ErrorCode::Replaced, LOST))
        } else {
            // An agent that hears `replaced` waits long before it dials again.
            Err(Error::unavailable("this replica", LOST))
        }
    }
}

fn key(lease: &Lease) -> (&str, &str, i64) {
    (lease.machine.as_str(), lease.replica.as_str(), lease.epoch)
}
