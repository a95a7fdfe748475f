//! Estimates π on other machines. In one terminal, or on each machine that is to help:
//!
//!     PASSWORD=sesame many_machines host tcp://127.0.0.1:7447
//!
//! And in another, with the endpoint of each host:
//!
//!     PASSWORD=sesame many_machines run tcp://127.0.0.1:7447
//!
//! Without arguments it plays both parts.

use procworker::net::{Host, HostHandle, Network, Remote};
use procworker::{Restart, Result, Supervisor, worker};

#[worker]
struct Integrator {
    slices: u32,
}

#[worker]
impl Integrator {
    pub fn new(slices: u32) -> Self {
        Self { slices }
    }

    /// The area under 4 / (1 + x²) in one slice of the way from 0 to 1.
    pub fn area(&self, slice: u32) -> f64 {
        const STEPS: u32 = 100_000;
        let width = 1.0 / f64::from(self.slices) / f64::from(STEPS);
        let x = |step| (f64::from(slice * STEPS + step) + 0.5) * width;
        (0..STEPS).map(|step| 4.0 / (1.0 + x(step).powi(2)) * width).sum()
    }
}

fn host(network: Network, endpoint: &str) -> Result<HostHandle> {
    let host = Host::new(network.listen(endpoint)).offer::<Integrator>().start()?;
    println!("serving at {}", host.endpoints()[0]);
    Ok(host)
}

fn run(mut network: Network, endpoints: &[String]) -> Result<()> {
    const SLICES: u32 = 200;
    for endpoint in endpoints {
        network = network.connect(endpoint);
    }
    let remote = Remote::connect(network)?;
    let spec = IntegratorProxy::new(SLICES).on(&remote).restart(Restart::on_crash());
    let workers = Supervisor::spawn(vec![spec; 2 * endpoints.len()])?;
    println!("{} workers on {} host(s)", workers.len(), remote.hosts().len());

    let areas = workers.map(0..SLICES, |worker, slice| worker.send().area(slice));
    println!("π ≈ {:.10}", areas.sum::<Result<f64>>()?);
    Ok(())
}

fn main() -> Result<()> {
    let network = match std::env::var("PASSWORD") {
        Ok(password) => Network::new().password("example", password),
        Err(_) => Network::new(),
    };
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.as_slice() {
        [] => {
            let host = host(network.clone(), "tcp://127.0.0.1:0")?;
            run(network, host.endpoints())?;
        }
        [role, endpoint] if role == "host" => host(network, endpoint)?.wait(),
        [role, endpoints @ ..] if role == "run" => run(network, endpoints)?,
        _ => {
            eprintln!("usage: many_machines [host ENDPOINT | run ENDPOINT...]");
            std::process::exit(2);
        }
    }
    Ok(())
}
