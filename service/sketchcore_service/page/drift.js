export function driftView() {}
