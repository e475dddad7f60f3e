//! The 22 queries of TPC-H, with the parameters that its specification validates with.

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::prelude::SessionContext;

use crate::Result;

pub(crate) const ALL: std::ops::RangeInclusive<usize> = 1..=22;

const PARAMETERS: [&str; 22] = [
    "90",
    "15|BRASS|EUROPE",
    "BUILDING|1995-03-15",
    "1993-07-01",
    "ASIA|1994-01-01",
    "1994-01-01|0.06|24",
    "FRANCE|GERMANY",
    "BRAZIL|AMERICA|ECONOMY ANODIZED STEEL",
    "green",
    "1993-10-01",
    "GERMANY|0.0001",
    "MAIL|SHIP|1994-01-01",
    "special|requests",
    "1995-09-01",
    "1996-01-01",
    "Brand#45|MEDIUM POLISHED|49|14|23|45|19|3|36|9",
    "Brand#23|MED BOX",
    "300",
    "Brand#12|Brand#23|Brand#34|1|10|20",
    "forest|1994-01-01|CANADA",
    "SAUDI ARABIA",
    "13|31|23|29|30|18|17",
];

pub(crate) async fn run(session: &SessionContext, number: usize) -> Result<Vec<RecordBatch>> {
    let template = tpchgen::q_and_a::queries::query(number as i32).ok_or("no such query")?;
    // DataFusion takes no precision after an interval.
    let mut text = template.replace("day (3)", "day").replace(":s", "0");
    let parameters: Vec<_> = PARAMETERS[number - 1].split('|').collect();
    for (index, parameter) in parameters.iter().enumerate().rev() {
        text = text.replace(&format!(":{}", index + 1), parameter);
    }
    let mut batches = Vec::new();
    for statement in text.split_terminator(';') {
        batches.extend(session.sql(statement).await?.collect().await?);
    }
    Ok(batches)
}

/// Sorted, since rows that tie in a query's order may come either way.
pub(crate) fn rows(batches: &[RecordBatch]) -> Result<Vec<Vec<String>>> {
    let mut rows = Vec::new();
    for batch in batches {
        for row in 0..batch.num_rows() {
            let cells = batch.columns().iter().map(|column| array_value_to_string(column, row));
            rows.push(cells.collect::<std::result::Result<Vec<_>, _>>()?);
        }
    }
    rows.sort();
    Ok(rows)
}
