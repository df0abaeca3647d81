//! Benchmarks parsing, normalisation and pricing on one core against the genai-prices crate and its Python package.
//!
//!     pip install genai-prices && cargo bench --manifest-path benches/pricing/Cargo.toml
//!
//! `PYTHON` selects the interpreter. Durations are thread CPU time, so other load on the machine has little effect.

mod samples;

use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use anyhow::{Context as _, Result, ensure};
use cpu_time::ThreadTime;
use genai_prices::{Calculator, ExtractRequest};
use meterbook_pricing::{Catalog, EventContext, Money, Pricer, parse_event};
use samples::{Sample, generate_samples};
use serde_json::json;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const EVENT_COUNT: usize = 20_000;
const ROUND_COUNT: usize = 5;
/// Repetitions of each Rust implementation per round, because one pass takes only milliseconds.
const PASSES_PER_ROUND: usize = 10;

/// The total cost of the samples in USD, and the CPU seconds spent computing it.
type Measurement = (f64, f64);

fn main() -> Result<()> {
    let samples = generate_samples(EVENT_COUNT)?;
    let start = ThreadTime::now();
    let mut pricer = Pricer::new(Arc::new(Catalog::bundled()));
    println!("The bundled catalog loads in {:.1} ms.", start.elapsed().as_secs_f64() * 1e3);
    let calculator = Calculator::bundled();

    let mut measurements: [Vec<Measurement>; 3] = Default::default();
    for _ in 0..ROUND_COUNT {
        for _ in 0..PASSES_PER_ROUND {
            measurements[0].push(measure_cpu_time(|| price_with_meterbook(&samples, &mut pricer))?);
            measurements[1].push(measure_cpu_time(|| price_with_genai_prices_crate(&samples, calculator))?);
        }
        measurements[2].push(measure_genai_prices_python(&samples)?);
    }

    let mean_event_bytes = samples.iter().map(|sample| sample.event.len()).sum::<usize>() / EVENT_COUNT;
    println!("{EVENT_COUNT} events of {mean_event_bytes} bytes on average, in six formats. Medians:");
    let medians = measurements.map(|mut measurements| {
        measurements.sort_by(|a, b| a.1.total_cmp(&b.1));
        measurements[measurements.len() / 2]
    });
    let (meterbook_total, meterbook_seconds) = medians[0];
    for (name, (total, seconds)) in ["meterbook", "genai-prices, Rust", "genai-prices, Python"].into_iter().zip(medians)
    {
        let (rate, ratio) = (EVENT_COUNT as f64 / seconds, seconds / meterbook_seconds);
        println!("{name:22}{rate:>10.0} events/s {ratio:>7.1}x meterbook's time   total ${total:.6}");
        ensure!(
            (total - meterbook_total).abs() < 1e-6,
            "{name} computed a total of {total}, but meterbook computed {meterbook_total}"
        );
    }
    Ok(())
}

fn measure_cpu_time(price_samples: impl FnOnce() -> Result<f64>) -> Result<Measurement> {
    let start = ThreadTime::now();
    Ok((price_samples()?, start.elapsed().as_secs_f64()))
}

#[inline(never)]
fn price_with_meterbook(samples: &[Sample], pricer: &mut Pricer) -> Result<f64> {
    let context = EventContext { now_ms: i64::MAX, account: None, account_is_fixed: false };
    let mut total = Money::ZERO;
    for sample in samples {
        let request = parse_event(sample.event.as_bytes(), &context)?;
        for (line_index, line) in request.lines.iter().enumerate() {
            let card = pricer.find_rate_card(&request.pricing_terms(line)).context("a sample is unpriced")?;
            total +=
                std::hint::black_box(card.compute_cost(&line.quantities, request.usage_source, line_index == 0)).cost;
        }
    }
    Ok(total.to_string().parse()?)
}

fn price_with_genai_prices_crate(samples: &[Sample], calculator: &Calculator) -> Result<f64> {
    let mut total = 0.0;
    for sample in samples {
        let request =
            ExtractRequest::new(&sample.body).with_provider_id(sample.provider).with_api_flavor(sample.flavor);
        let extracted = calculator.extract_usage(&request)?;
        let request = extracted.price_request().context("a sample has no model")?;
        total += calculator
            .calculate(&request.with_timestamp(UNIX_EPOCH + sample.timestamp.as_duration().unsigned_abs()))?
            .total_price;
    }
    Ok(total)
}

fn measure_genai_prices_python(samples: &[Sample]) -> Result<Measurement> {
    let python = std::env::var("PYTHON").unwrap_or_else(|_| "python3".to_owned());
    let mut command = Command::new(&python);
    command.args(["-c", include_str!("peer.py")]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.spawn().with_context(|| format!("cannot run {python}"))?;
    let rows =
        samples.iter().map(|sample| json!([sample.body, sample.provider, sample.flavor, sample.timestamp.to_string()]));
    let write_result = child
        .stdin
        .take()
        .context("the Python process has no stdin pipe")?
        .write_all(serde_json::Value::from_iter(rows).to_string().as_bytes());
    let output = child.wait_with_output()?;
    ensure!(output.status.success() && write_result.is_ok(), "peer.py failed; is genai-prices installed for {python}?");
    Ok(serde_json::from_slice(&output.stdout)?)
}
