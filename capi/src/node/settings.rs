//! The options of a node and its transports.

use penstock::{Node, NodeBuilder, Token};

use crate::boundary::duplicate;
use crate::error::{Failure, Result};
use crate::options::Setting;

const TLS: [&str; 3] = ["tls_chain", "tls_key", "tls_authorities"];

pub(super) unsafe fn builder(settings: &[Setting]) -> Result<NodeBuilder> {
    let mut builder = Node::builder();
    let mut of_tls = Vec::new();
    let mut of_rdma = Vec::new();
    for setting in settings {
        builder = match setting.name() {
            "memory" => builder.memory(setting.number()?),
            "segment_size" => builder.segment_size(setting.number()?),
            "record_size_max" => builder.record_size_max(setting.number()?),
            "channels" => builder.channels(setting.number()?),
            "fetches" => builder.fetches(setting.number()?),
            "links" => builder.links(setting.number()?),
            "join_memory" => builder.join_memory(setting.number()?),
            "spill_dir" => builder.spill_dir(setting.path()),
            "serve_logs_in" => builder.serve_logs_in(setting.path()),
            "listen" => builder.listen(setting.text()?),
            "listener_fd" => builder.listener(duplicate(setting.number()?)?),
            "advertise" => builder.advertise(setting.text()?),
            "keep_connected" => builder.keep_connected(setting.text()?),
            "token" => builder.token(token(setting)?),
            "fall_back_to_tcp" => setting.switch(builder, NodeBuilder::fall_back_to_tcp)?,
            "connect_timeout_ms" => builder.connect_timeout(setting.millis()?),
            "peer_timeout_ms" => builder.peer_timeout(setting.millis()?),
            "io_threads" => builder.io_threads(setting.number()?),
            #[cfg(target_os = "linux")]
            "shm_spin_us" => builder.shm(penstock::shm::ShmOptions::new().spin(setting.micros()?)),
            name if TLS.contains(&name) => {
                of_tls.push(setting);
                builder
            }
            name if name.starts_with("rdma_") => {
                of_rdma.push(setting);
                builder
            }
            _ => return Err(setting.unknown_to("a node")),
        };
    }
    if !of_tls.is_empty() {
        builder = with_tls(builder, &of_tls)?;
    }
    if !of_rdma.is_empty() {
        builder = with_rdma(builder, &of_rdma)?;
    }
    Ok(builder)
}

fn token(setting: &Setting) -> Result<Token> {
    Token::new(setting.bytes()).ok_or_else(|| setting.must_be("from 1 to 64 bytes"))
}

#[cfg(feature = "tls")]
fn with_tls(builder: NodeBuilder, settings: &[&Setting]) -> Result<NodeBuilder> {
    let find = |name| settings.iter().find(|setting| setting.name() == name);
    let [Some(chain), Some(key), Some(authorities)] = TLS.map(find) else {
        return Err(Failure::invalid("TLS needs `tls_chain`, `tls_key` and `tls_authorities`"));
    };
    let tls = penstock::Tls::from_pem(chain.bytes(), key.bytes(), authorities.bytes());
    Ok(builder.tls(tls.map_err(Failure::invalid)?))
}

#[cfg(not(feature = "tls"))]
fn with_tls(_: NodeBuilder, _: &[&Setting]) -> Result<NodeBuilder> {
    Err(Failure::unsupported("tls"))
}

#[cfg(any(feature = "rdma", feature = "rdma-mummy"))]
fn with_rdma(builder: NodeBuilder, settings: &[&Setting]) -> Result<NodeBuilder> {
    let mut options = penstock::rdma::RdmaOptions::new();
    for setting in settings {
        options = match setting.name() {
            "rdma_spin_us" => options.spin(setting.micros()?),
            "rdma_window" => options.window(setting.number()?),
            "rdma_pinned_file_bytes" => options.pinned_file_bytes(setting.number()?),
            "rdma_ack_timeout_ms" => options.ack_timeout(setting.millis()?),
            "rdma_traffic_class" => options.traffic_class(setting.number()?),
            _ => return Err(setting.unknown_to("a node")),
        };
    }
    Ok(builder.rdma(options))
}

#[cfg(not(any(feature = "rdma", feature = "rdma-mummy")))]
fn with_rdma(_: NodeBuilder, _: &[&Setting]) -> Result<NodeBuilder> {
    Err(Failure::unsupported("rdma"))
}
