//! A rule's days, where the rrule crate would misread them.

const WEEKDAYS: [&str; 7] = ["MO", "TU", "WE", "TH", "FR", "SA", "SU"];

/// The rule as the crate reads it rightly. It takes whatever stands before a weekday for no number, and
/// intersects plain days with numbered ones, where RFC 5545 joins them.
pub(super) fn spell_out(rule: &str) -> Result<String, String> {
    let value = |key: &str| rule.split(';').find_map(|part| part.strip_prefix(key));
    if value("BYMONTHDAY=").is_some_and(|days| days.split(',').any(|day| day.parse() == Ok(0))) {
        return Err("BYMONTHDAY counts from 1, or back from -1".into());
    }
    let (key, Some(list)) = (["BYDAY=", "BYWEEKDAY="].into_iter())
        .map(|key| (key, value(key)))
        .find(|(_, list)| list.is_some())
        .unwrap_or_default()
    else {
        return Ok(rule.into());
    };
    let weeks: u8 = match value("FREQ=") {
        Some("YEARLY") if value("BYMONTH=").is_none() => 53,
        Some("YEARLY" | "MONTHLY") => 5,
        _ => 0,
    };
    let (plain, numbered): (Vec<&str>, Vec<&str>) = list.split(',').partition(|day| WEEKDAYS.contains(day));
    for day in &numbered {
        let number = WEEKDAYS.iter().find_map(|name| day.strip_suffix(name)?.parse::<i8>().ok());
        match number.map(i8::unsigned_abs) {
            None => return Err(format!("{day:?} is not a day; list each, like MO,TU,WE or 1MO,-1FR")),
            Some(_) if weeks == 0 => return Err(format!("{day} needs FREQ=MONTHLY or FREQ=YEARLY")),
            Some(week) if week == 0 || week > weeks => {
                return Err(format!("the number in {day} must be from 1 to {weeks}, or from -1 to -{weeks}"));
            }
            Some(_) => {}
        }
    }
    if numbered.is_empty() {
        return Ok(rule.into());
    }
    let each_week = plain.iter().flat_map(|day| (1..=weeks).map(move |week| format!("{week}{day}")));
    let all: Vec<String> = numbered.into_iter().map(Into::into).chain(each_week).collect();
    Ok(rule.replace(&format!("{key}{list}"), &format!("{key}{}", all.join(","))))
}
