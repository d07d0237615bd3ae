# Installs the ac-agent command for this user. Given arguments, it then runs `ac-agent install`
# with them:
#
#   & ([scriptblock]::Create((irm @SOURCE@/@CHANNEL@/install.ps1))) --console URL
$ErrorActionPreference = 'Stop'
$ProgressPreference = 'SilentlyContinue'

[string] $source = '@SOURCE@'
[string] $key = '@KEY@'
[string] $version = '@VERSION@'
[string] $channel = '@CHANNEL@'
[hashtable] $checksums = '@CHECKSUMS@'.Replace(' ', "`n") | ConvertFrom-StringData

# Windows on ARM runs an x86-64 build where there is no other.
[bool] $isNativeArm = $env:PROCESSOR_ARCHITECTURE -eq 'ARM64' -and $checksums['windows-aarch64']
[string] $system = if ($isNativeArm) { 'windows-aarch64' } else { 'windows-x86_64' }
if (-not $checksums[$system]) { throw "ac-agent $version has no build for $system" }

[string] $folder = if ($env:AC_AGENT_PREFIX) { $env:AC_AGENT_PREFIX } else { Join-Path $env:LOCALAPPDATA 'Programs\ac-agent' }
[string] $program = Join-Path $folder 'ac-agent.exe'
[string] $work = Join-Path ([IO.Path]::GetTempPath()) ([IO.Path]::GetRandomFileName())
[string] $archive = Join-Path $work 'archive.tar.gz'
[string] $url = "$source/v$version/ac-agent-$version-$system.tar.gz"
$null = [IO.Directory]::CreateDirectory($work)
try {
    Invoke-WebRequest -UseBasicParsing -Uri $url -OutFile $archive
    if ((Get-FileHash -Algorithm SHA256 -LiteralPath $archive).Hash -ne $checksums[$system]) {
        throw "$url is cut short or altered, so nothing was installed"
    }
    tar -C $work -xzf $archive
    if ($LASTEXITCODE) { throw "cannot unpack $url" }
    $null = [IO.Directory]::CreateDirectory($folder)
    # A running program can be renamed, but not replaced.
    if (Test-Path -LiteralPath $program) { Move-Item -Force -LiteralPath $program -Destination "$program.old" }
    foreach ($file in 'ac-agent.exe', 'completions/ac-agent.ps1') {
        [string] $name = if ($file -like '*.ps1') { 'completions.ps1' } else { $file }
        Copy-Item -LiteralPath (Join-Path $work "ac-agent-$version/$file") -Destination (Join-Path $folder $name)
    }
} finally {
    Remove-Item -Recurse -Force -LiteralPath $work
}
Write-Output "Installed ac-agent $version as $program."

if ($env:OS -eq 'Windows_NT') {
    # Read and written unexpanded, so that the entries that name variables stay so.
    [Microsoft.Win32.RegistryKey] $variables = [Microsoft.Win32.Registry]::CurrentUser.CreateSubKey('Environment')
    [string] $path = $variables.GetValue('Path', '', 'DoNotExpandEnvironmentNames')
    if ($path.Split(';') -notcontains $folder) {
        $variables.SetValue('Path', "$path;$folder".TrimStart(';'), 'ExpandString')
        $env:Path += ";$folder"
        Write-Output "Added $folder to your PATH, for your next sign-in."
    }
}

[int] $at = [array]::IndexOf($args, '--profile')
[string[]] $chosen = @(if ($at -ge 0) { $args[$at, ($at + 1)] })
$null = & $program upgrade --check --source $source --key $key --channel $channel $version @chosen
if ($LASTEXITCODE) { Write-Warning 'The source of upgrades could not be set; see `ac-agent upgrade --help`.' }
if ($args) {
    & $program install @args
    if ($LASTEXITCODE) { throw 'ac-agent install failed' }
} else {
    Write-Output 'Next: `ac-agent install --console URL`, or `ac-agent up` to try it on this machine.'
}
