//! Launch contexts, and the answers of container management.

use std::collections::BTreeMap;

use crate::protobuf::*;
use crate::{Batch, RpcError, Started};
use keddah_model::*;

const VIEW_ACCESS: i32 = 1;
const MODIFY_ACCESS: i32 = 2;

pub fn acl_map(view: &Option<String>, modify: &Option<String>) -> BTreeMap<i32, String> {
    let acls = [(VIEW_ACCESS, view), (MODIFY_ACCESS, modify)].into_iter();
    acls.filter_map(|(access, acl)| Some((access, acl.clone()?))).collect()
}

/// The ACLs for viewing and for modifying.
pub fn read_acls(fields: &Reader, tag: u32) -> Decoded<(Option<String>, Option<String>)> {
    let mut acls: BTreeMap<i32, String> = fields.get(tag)?;
    Ok((acls.remove(&VIEW_ACCESS), acls.remove(&MODIFY_ACCESS)))
}

impl Message for LaunchContext {
    fn write<'a>(&self, out: &'a mut Writer) -> &'a mut Writer {
        out.put(1, &self.resources);
        if !self.credentials.is_empty() {
            out.put(2, &self.credentials);
        }
        out.put(3, &self.service_data).put(4, &self.environment).put(5, &self.commands);
        out.put(6, &acl_map(&self.view_acl, &self.modify_acl));
        if self.retry != RetryContext::default() {
            out.put(7, &self.retry);
        }
        out
    }

    fn read(fields: &Reader) -> Decoded<Self> {
        let (view_acl, modify_acl) = read_acls(fields, 6)?;
        Ok(Self {
            resources: fields.get(1)?,
            credentials: fields.get(2)?,
            service_data: fields.get(3)?,
            environment: fields.get(4)?,
            commands: fields.get(5)?,
            view_acl,
            modify_acl,
            retry: fields.get::<Option<_>>(7)?.unwrap_or_default(),
        })
    }
}

impl Message for RetryContext {
    fn write<'a>(&self, out: &'a mut Writer) -> &'a mut Writer {
        match &self.policy {
            RetryPolicy::Never => out.varint(1, 0),
            RetryPolicy::AllErrors => out.varint(1, 1),
            RetryPolicy::Codes(codes) => out.varint(1, 2).put(2, codes),
        };
        out.varint(3, self.max_retries.map_or(-1, i64::from)).varint(4, self.interval_ms);
        out.varint(5, self.validity_ms.unwrap_or(-1))
    }

    fn read(fields: &Reader) -> Decoded<Self> {
        Ok(Self {
            policy: match fields.get::<i32>(1)? {
                0 => RetryPolicy::Never,
                1 => RetryPolicy::AllErrors,
                2 => RetryPolicy::Codes(fields.get(2)?),
                _ => return malformed("an unknown retry policy"),
            },
            max_retries: match fields.get::<i32>(3)? {
                -1 => None,
                count => Some(count.max(0) as u32),
            },
            interval_ms: fields.get::<u32>(4)?.into(),
            validity_ms: Some(fields.get(5)?).filter(|validity| *validity > 0),
        })
    }
}

impl Message for ResourceUrl {
    fn write<'a>(&self, out: &'a mut Writer) -> &'a mut Writer {
        out.put(1, &self.scheme).put(2, &self.host).varint(3, self.port.map_or(-1, i64::from));
        out.put(4, &self.path).put(5, &self.user_info)
    }

    fn read(fields: &Reader) -> Decoded<Self> {
        let text = |tag| {
            Ok::<_, Malformed>(Some(fields.get::<String>(tag)?).filter(|text| !text.is_empty()))
        };
        if !fields.has(4) {
            return malformed("a resource without a URL");
        }
        Ok(Self {
            scheme: fields.get(1)?,
            host: text(2)?,
            port: if fields.get::<i32>(3)? > 0 { Some(fields.get(3)?) } else { None },
            path: fields.get(4)?,
            user_info: text(5)?,
        })
    }
}

enumeration!(ResourceKind { 1 Archive, 2 File, 3 Pattern });
enumeration!(Visibility { 1 Public, 2 Private, 3 Application });
message!(LocalResource { 1 url, 2 size, 3 timestamp, 4 kind, 5 visibility, 6 pattern });
message!(StartRequest { 1 context, 2 token });

impl Message for RpcError {
    fn write<'a>(&self, out: &'a mut Writer) -> &'a mut Writer {
        out.put(1, &self.message).bytes(2, "").bytes(3, self.class.java_name())
    }

    fn read(fields: &Reader) -> Decoded<Self> {
        Ok(Self::from_java(&fields.get::<String>(3)?, &fields.get::<String>(1)?))
    }
}

message!(Batch<ContainerId> { 1 succeeded, 2 failed });
message!(Batch<ContainerStatus> { 1 succeeded, 2 failed });

impl Message for Started {
    fn write<'a>(&self, out: &'a mut Writer) -> &'a mut Writer {
        let Batch { succeeded, failed } = &self.containers;
        out.put(1, &self.service_metadata).put(2, succeeded).put(3, failed)
    }

    fn read(fields: &Reader) -> Decoded<Self> {
        let containers = Batch { succeeded: fields.get(2)?, failed: fields.get(3)? };
        Ok(Self { service_metadata: fields.get(1)?, containers })
    }
}
